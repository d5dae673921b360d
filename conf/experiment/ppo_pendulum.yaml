# @package _global_
# For 100,000 env steps.
defaults:
  - override /agent: ppo
  - override /env: pendulum

agent:
  batch_size: 64
  gamma: 0.95
  gae_lambda: 0.9

trainer:
  opt_interval: 1024
  max_opts: 97
  eval_interval: 9
