# @package _global_
# 31,000 env steps. A long horizon and n-step returns let it see the cart's slow drift off the track.
defaults:
  - override /agent: dqn
  - override /optimizer: adam
  - override /env: cartpole

agent:
  batch_size: 64
  discount_factor: 0.997
  tau: 1.0
  soft_update_interval: 64
  explorer:
    eps_final: 0.04
    final_step: 5000

network:
  units: [64, 64]

buffer:
  n_step: 4

optimizer:
  lr: 0.005

trainer:
  max_opts: 15000
  opt_interval: 2
  warmup_period: 1000
