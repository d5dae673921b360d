# @package _global_
# RL Baselines3 Zoo's settings, for a million env steps. Not measured here at that length.
defaults:
  - override /agent: sac
  - override /optimizer: adam
  - override /env: hopper

agent:
  batch_size: 256
  ent_coef_mode:
    initial: 1.0

optimizer:
  lr: 0.0003
  schedule: constant

env:
  normalize_obs: false
  normalize_reward: false

critic:
  tau: 0.005

trainer:
  max_opts: 990000
  warmup_period: 10000
  eval_interval: 10000
  flush_record_interval: 5000
  record_compute_cost_interval: 5000
