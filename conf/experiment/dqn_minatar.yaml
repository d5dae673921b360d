# @package _global_
# For about a minute on one core, with the network and the copies of pqn_minatar.
defaults:
  - override /agent: dqn

env:
  id: MinAtar/Breakout-v1
  n_envs: 32

agent:
  batch_size: 64
  soft_update_interval: 50
  double_dqn: false
  explorer:
    eps_final: 0.02

network:
  units: []
  conv_norm: true

buffer:
  capacity: 100000
  n_step: 3

optimizer:
  lr: 3.0e-3

trainer:
  opt_interval: 32
  max_opts: 9500
  eval_interval: 1900
