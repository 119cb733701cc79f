# A strong teacher labels the target, and a small student learns from it.
teachers:
  dacs:
    method: dacs
    model: dinov2-small
    relative_steps: 0.15
    tile: 768
    augment: {match_histogram: 0.5, tint: 0.1, gamma: 1.5, blur: 0.25, noise: 0.02}
student:
  method: distill
  model: small
  lr: 2.0e-3
  augment: {match_histogram: 0.5, tint: 0.1, gamma: 1.5, blur: 0.25, noise: 0.02}
