# @package _global_
# SimBa (Lee et al. 2024): SAC with residual networks on normalised observations.
defaults:
  - sac
  - _self_
  - override /network: simba

name: SimBa

agent:
  n_updates_per_opt: 2
  ent_coef_mode:
    initial: 0.01
    entropy_per_dim: -0.5

actor:
  min_log_std: -10.0
  policy_config:
    units: [128]

network:
  units: [512, 512] # the critics'

env:
  normalize_obs: true

optimizer:
  lr: 1.0e-4

trainer:
  warmup_period: 5000
