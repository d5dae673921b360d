# @package _global_
# highway-env's parking, in 100,000 env steps.
defaults:
  - override /agent: sac
  - override /optimizer: adam
  - override /buffer: her

env:
  id: parking-v0
  max_episode_steps: 100 # its own limit is 500, and parking takes about 20

agent:
  batch_size: 256
  gamma: 0.95

network:
  units: [128, 128]

buffer:
  capacity: 100000

trainer:
  max_opts: 49000
  opt_interval: 2
  warmup_period: 2000
  eval_interval: 5000
