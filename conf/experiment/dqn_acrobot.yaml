# @package _global_
# After RL Baselines3 Zoo's settings. Not measured.
defaults:
  - override /agent: dqn
  - override /optimizer: adam
  - override /env: acrobot

agent:
  batch_size: 128
  n_updates_per_opt: 4
  tau: 1.0
  soft_update_interval: 62
  explorer:
    eps_final: 0.1
    final_step: 12000

optimizer:
  lr: 0.00063

buffer:
  capacity: 50000

trainer:
  max_opts: 25000
  opt_interval: 4
  warmup_period: 0
  eval_interval: 1000
