# @package _global_
# 40,000 env steps.
defaults:
  - override /agent: dqn
  - override /optimizer: adam
  - override /env: acrobot

agent:
  batch_size: 128
  discount_factor: 0.98
  tau: 0.03
  soft_update_interval: 1
  explorer:
    eps_final: 0.05
    final_step: 4000

network:
  units: [64, 64]
  layer_norm: true

buffer:
  n_step: 3

optimizer:
  lr: 0.005

trainer:
  max_opts: 19500
  opt_interval: 2
  warmup_period: 1000
  eval_interval: 1500
