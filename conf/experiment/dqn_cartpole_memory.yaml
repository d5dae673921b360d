# @package _global_
# CartPole without its two velocities, for 41,000 env steps.
defaults:
  - override /agent: dqn
  - override /env: cartpole

agent:
  batch_size: 128

env:
  wrappers:
    - {_target_: border_hydra.envs.wrappers.KeepEntries, entries: [0, 2]}

network:
  units: [64, 64]
  memory: gru
  memory_size: 32

trainer:
  max_opts: 20000
