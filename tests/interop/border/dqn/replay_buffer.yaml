---
capacity: 2048
seed: 7
per_config:
  alpha: 0.699999988079071
  normalize: Batch
