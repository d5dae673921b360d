# @package _global_
# For 100,000 env steps.
defaults:
  - override /agent: ppo
  - override /env: acrobot

agent:
  batch_size: 128
  gae_lambda: 0.94

trainer:
  opt_interval: 1024
  max_opts: 97
  eval_interval: 9
