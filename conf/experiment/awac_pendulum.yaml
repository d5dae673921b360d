# @package _global_
# Online, in 10,000 env steps. For a dataset, see awac_pendulum_offline.
defaults:
  - override /agent: awac
  - override /optimizer: adam
  - override /env: pendulum

agent:
  batch_size: 128
  gamma: 0.98

critic:
  tau: 0.02

network:
  units: [64, 64]

optimizer:
  lr: 0.002

buffer:
  capacity: 100000

trainer:
  max_opts: 9000
  warmup_period: 1000
