# @package _global_
# 34,000 env steps. Held random actions reach the flag, which ε-greedy seldom does.
defaults:
  - override /agent: dqn
  - override /optimizer: adam
  - override /env: mountaincar


agent:
  batch_size: 128
  discount_factor: 0.98
  tau: 0.02
  soft_update_interval: 1
  explorer:
    eps_final: 0.03
    final_step: 10000

network:
  units: [64, 64]

buffer:
  n_step: 5

optimizer:
  lr: 0.008

trainer:
  max_opts: 12000
  opt_interval: 2
  warmup_period: 10000
  warmup_actions: held
