# @package _global_
# Border's network and batch sizes, within the Zoo's 20,000 env steps.
defaults:
  - override /agent: sac
  - override /optimizer: adam
  - override /env: pendulum

agent:
  batch_size: 128

network:
  units: [64, 64]

optimizer:
  lr: 0.001

buffer:
  capacity: 100000

trainer:
  max_opts: 19000
  warmup_period: 1000
