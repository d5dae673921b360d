# @package _global_
# For 100,000 env steps.
defaults:
  - override /agent: ppo
  - override /env: cartpole

agent:
  batch_size: 256
  n_epochs: 8

trainer:
  opt_interval: 256
  max_opts: 390
  eval_interval: 39
