# @package _global_
# For 204,800 env steps.
defaults:
  - override /agent: pqn
  - override /env: cartpole

agent:
  batch_size: 128
  q_lambda: 0.95
  explorer:
    eps_final: 0.2

network:
  units: [64, 64]

trainer:
  eval_interval: 10
