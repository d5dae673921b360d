# @package _global_
# Dictionary observations and the dense reward, in 10,000 env steps.
defaults:
  - override /agent: sac
  - override /optimizer: adam
  - override /env: fetch_reach

agent:
  gamma: 0.9

network:
  units: [64, 64]

optimizer:
  lr: 0.002

buffer:
  capacity: 100000

trainer:
  max_opts: 9000
  warmup_period: 1000
  eval_interval: 3000
