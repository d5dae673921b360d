# @package _global_
# REDQ (Chen et al. 2021): SAC with ten critics, and twenty updates of them for each env step.
defaults:
  - sac
  - _self_

name: REDQ

agent:
  batch_size: 256
  n_updates_per_opt: 20
  policy_delay: ${.n_updates_per_opt}
  actor_value: mean

critic:
  n_nets: 10
  n_min: 2
  tau: 0.005

optimizer:
  lr: 3.0e-4

