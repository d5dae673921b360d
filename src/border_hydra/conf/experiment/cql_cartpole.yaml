# @package _global_
# bc_cartpole's settings. Needs dataset.source.
defaults:
  - bc_cartpole
  - override /agent: cql

critic:
  tau: 0.05

network:
  layer_norm: true
