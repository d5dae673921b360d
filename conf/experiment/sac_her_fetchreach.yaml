# @package _global_
# The sparse reward, in 10,000 env steps.
defaults:
  - override /agent: sac
  - override /optimizer: adam
  - override /env: fetch_reach
  - override /buffer: her

env:
  id: FetchReach-v4

agent:
  gamma: 0.95

network:
  units: [64, 64]

buffer:
  capacity: 100000

trainer:
  max_opts: 9000
  warmup_period: 1000
  eval_interval: 3000
