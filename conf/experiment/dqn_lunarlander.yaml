# @package _global_
# Within the Zoo's 100,000 env steps.
defaults:
  - override /agent: dqn
  - override /optimizer: adam
  - override /env: lunarlander

agent:
  batch_size: 128
  discount_factor: 0.995
  tau: 0.01
  soft_update_interval: 1
  explorer:
    eps_final: 0.03
    final_step: 20000

network:
  units: [64, 64]
  layer_norm: true

buffer:
  n_step: 4

# A cost per step, in training alone. Without it, most seeds hover until the time limit and never land.
dataset:
  reward_shift: -0.5

optimizer:
  lr: 0.003

trainer:
  max_opts: 24750
  opt_interval: 4
  warmup_period: 1000
  eval_interval: 2250
