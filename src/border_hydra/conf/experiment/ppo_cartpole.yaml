# @package _global_
# RL Baselines3 Zoo's settings for 100,000 env steps, with a constant clip range.
defaults:
  - override /agent: ppo
  - override /env: cartpole

agent:
  batch_size: 256
  n_epochs: 20
  gamma: 0.98
  gae_lambda: 0.8

trainer:
  opt_interval: 256
  max_opts: 390
  eval_interval: 39
