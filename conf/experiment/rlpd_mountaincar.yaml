# @package _global_
# RLPD where only the flag pays, for 4,000 env steps. Needs dataset.source; ten episodes that reach it are enough.
defaults:
  - rlpd_pendulum
  - _self_

agent:
  n_updates_per_opt: 4
  gamma: 0.99

critic:
  tau: 0.02

env:
  id: MountainCarContinuous-v0

trainer:
  max_opts: 3800
  eval_interval: 400
