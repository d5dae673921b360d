# @package _global_
# SimBa (Lee et al. 2024): SAC with residual networks. Its log std is clamped, where the paper squashes it.
defaults:
  - sac
  - _self_
  - override /network: simba

name: SimBa

agent:
  batch_size: 256
  n_updates_per_opt: 2
  ent_coef_mode:
    entropy_per_dim: -0.5

actor:
  min_log_std: -10.0
  policy_config:
    units: [128]

critic:
  tau: 0.005
network:
  units: [512, 512] # the critics'


optimizer:
  lr: 1.0e-4

