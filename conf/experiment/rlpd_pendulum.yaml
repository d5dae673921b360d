# @package _global_
# RLPD with small networks, for 2,000 env steps. Needs dataset.source; ten expert episodes are enough.
defaults:
  - override /agent: rlpd
  - override /optimizer: adam
  - override /env: pendulum

agent:
  batch_size: 128
  gamma: 0.98

network:
  units: [64, 64]

optimizer:
  lr: 0.001

buffer:
  capacity: 100000

trainer:
  max_opts: 1800
  warmup_period: 200
  eval_interval: 100
