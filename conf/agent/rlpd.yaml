# @package _global_
# RLPD (Ball et al. 2023): REDQ with layer norm in the critics, and half of each batch from dataset.source.
defaults:
  - redq
  - _self_

name: RLPD

agent:
  ent_coef_mode:
    entropy_per_dim: -0.5

critic:
  q_config:
    layer_norm: true

dataset:
  online: true
  share: 0.5
