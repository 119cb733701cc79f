# UACR for any folders and budget: one small network, with FDA as its translation.
translation: {method: fda}
student:
  method: uacr
  lr: 2.0e-3
