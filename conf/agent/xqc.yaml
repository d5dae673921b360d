# @package _global_
# XQC (Palenicek et al. 2025), at its paper's sizes.
defaults:
  - sac
  - _self_
  - override /network: xqc
  - override /optimizer: adam

agent:
  kind: xqc
  batch_size: 256
  n_updates_per_opt: 2
  policy_delay: 3
  ent_coef_mode:
    entropy_per_dim: -0.5

actor:
  min_log_std: -10.0
  policy_config:
    units: [256, 256, 256, 256]

critic:
  tau: 0.005
  n_atoms: 101

network:
  units: [512, 512, 512, 512] # the critics'

optimizer:
  lr: 3.0e-4
  final_lr_scale: 0.1
