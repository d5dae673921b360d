# @package _global_
# 31,000 env steps, with a long horizon and n-step returns as in dqn_cartpole.
defaults:
  - override /agent: iqn
  - override /optimizer: adam
  - override /env: cartpole

agent:
  batch_size: 64
  discount_factor: 0.997
  tau: 0.03
  soft_update_interval: 1
  model_config:
    embed_dim: 32
  explorer:
    eps_final: 0.04
    final_step: 2000

network:
  units: [64, 64]
  layer_norm: true

buffer:
  n_step: 8

optimizer:
  lr: 0.002

trainer:
  max_opts: 15000
  opt_interval: 2
  warmup_period: 1000
