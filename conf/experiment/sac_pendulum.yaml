# @package _global_
# Border's network and batch sizes, in 10,000 env steps: half the Zoo's.
defaults:
  - override /agent: sac
  - override /optimizer: adam
  - override /env: pendulum

agent:
  gamma: 0.98

network:
  units: [64, 64]

optimizer:
  lr: 0.003
  final_lr_scale: 0.1

buffer:
  capacity: 100000

trainer:
  max_opts: 9000
  warmup_period: 1000
