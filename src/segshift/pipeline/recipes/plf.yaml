# PLF for any folders and budget: the paper's four teachers on the small network.
teacher_share: 0.7
teachers:
  dacs: {method: dacs, lr: 2.0e-3}
  r-mrnet: {method: r-mrnet, lr: 2.0e-3}
  mrkld: {method: mrkld, lr: 2.0e-3}
  cbst: {method: cbst, lr: 2.0e-3}
fusion:
  rule: majority
  threshold: 0.9
student:
  method: distill
  options: {source_weight: 0, paste: 0, balancing: {boost: 7}}
  start_from: baseline
  lr: 2.0e-3
  class_weight_power: 0
