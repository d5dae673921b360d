# @package _global_
# DroQ (Hiraoka et al. 2022): REDQ with two critics that have dropout and layer norm.
defaults:
  - redq
  - _self_

name: DroQ

critic:
  n_nets: 2
  n_min: null
  q_config:
    dropout: 0.01
    layer_norm: true
