# @package _global_
# CartPole without its two velocities, for 61,000 env steps. A long horizon lets it see the cart's drift.
defaults:
  - override /agent: dqn
  - override /env: cartpole

agent:
  batch_size: 128
  discount_factor: 0.996
  soft_update_interval: 16

env:
  wrappers:
    - {_target_: border_hydra.envs.wrappers.KeepEntries, entries: [0, 2]}

network:
  units: [64, 64]
  memory: gru
  memory_size: 32

optimizer:
  final_lr_scale: 0.0

trainer:
  max_opts: 30000
