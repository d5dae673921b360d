# @package _global_
# After RL Baselines3 Zoo's settings. Not measured.
defaults:
  - override /agent: dqn
  - override /optimizer: adam
  - override /env: mountaincar

agent:
  batch_size: 128
  n_updates_per_opt: 8
  tau: 1.0
  soft_update_interval: 38
  discount_factor: 0.98
  explorer:
    eps_final: 0.07
    final_step: 24000

optimizer:
  lr: 0.004

buffer:
  capacity: 10000

trainer:
  max_opts: 7437
  opt_interval: 16
  warmup_period: 1000
  eval_interval: 250
