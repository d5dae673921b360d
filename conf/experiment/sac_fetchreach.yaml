# @package _global_
# Dictionary observations and the dense reward.
defaults:
  - override /agent: sac
  - override /optimizer: adam
  - override /env: fetch_reach

agent:
  batch_size: 256
  gamma: 0.95

optimizer:
  lr: 0.001

buffer:
  capacity: 100000

trainer:
  max_opts: 30000
  warmup_period: 1000
