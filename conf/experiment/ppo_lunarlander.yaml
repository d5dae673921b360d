# @package _global_
# For half a million env steps.
defaults:
  - override /agent: ppo
  - override /env: lunarlander

agent:
  batch_size: 128
  n_epochs: 8
  gamma: 0.997
  gae_lambda: 0.95
  ent_coef: 0.01

env:
  n_envs: 16

trainer:
  opt_interval: 2048
  max_opts: 240
  eval_interval: 24
