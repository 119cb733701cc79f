# DINOv2 teachers label the target, and a small student learns from them.
# Self-training gains on some pairs and loses on others, so it goes on from a teacher that has not
# had any, and the label-free score weighs the two.
holdout_target: true
scout: true
teacher_share: 0.35
teachers:
  source:
    method: source-only
    model: dinov2
    relative_steps: 0.3
    optimizer: muon
    lr: 3.0e-3
    backbone_lr: 2.0e-5
    class_weight_power: 0.15
    tile: 768
    augment: &augment {match_histogram: 0.5, tint: 0.1, gamma: 1.5, blur: 0.25, noise: 0.02}
  dacs:
    method: dacs
    model: dinov2
    start_from: source
    on_cpu: false
    relative_steps: 0.2
    optimizer: muon
    lr: 5.0e-4
    backbone_lr: 1.0e-5
    class_weight_power: 0.15
    tile: 768
    augment: *augment
# A high threshold drops the unsure background around thin things, which the student then fills in.
fusion: {ceiling: 0.5, enlarge: null}
student:
  method: distill
  options: {weigh_target: false}
  model: small
  optimizer: muon
  lr: 4.0e-3
  augment: *augment
