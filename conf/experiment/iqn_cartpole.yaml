# @package _global_
# 50,000 env steps.
defaults:
  - override /agent: iqn
  - override /optimizer: adam
  - override /env: cartpole

agent:
  batch_size: 64
  tau: 1.0
  soft_update_interval: 128
  explorer:
    eps_final: 0.04
    final_step: 8000

optimizer:
  lr: 0.001

trainer:
  max_opts: 24500
  opt_interval: 2
  warmup_period: 1000
