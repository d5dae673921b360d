# @package _global_
# The PPO paper's settings for a million env steps, with a falling rate and a narrower first policy.
defaults:
  - override /agent: ppo
  - override /env: hopper

agent:
  gamma: 0.99 # at 0.995, some seeds learn to stand still
  log_std_init: -0.5

optimizer:
  lr: 0.0003

trainer:
  max_opts: 488
  eval_interval: 61
