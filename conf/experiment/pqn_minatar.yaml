# @package _global_
# For about a minute on one core.
defaults:
  - override /agent: pqn

env:
  id: MinAtar/Breakout-v1

agent:
  batch_size: 128
  n_epochs: 2
  q_lambda: 0.65
  explorer:
    eps_final: 0.02

network:
  units: []

optimizer:
  lr: 4.0e-3

trainer:
  opt_interval: 512
  max_opts: 700
  eval_interval: 100
  flush_record_interval: 20
  record_compute_cost_interval: 20
