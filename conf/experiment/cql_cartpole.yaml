# @package _global_
# bc_cartpole's settings, for longer. Needs dataset.source.
defaults:
  - bc_cartpole
  - override /agent: cql

agent:
  conservative_weight: 4.0

critic:
  tau: 0.05

network:
  layer_norm: true

trainer:
  max_opts: 8000
  eval_interval: 4000
