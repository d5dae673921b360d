# @package _global_
# CartPole without its two velocities, for 100,000 env steps.
defaults:
  - override /agent: ppo
  - override /env: cartpole

agent:
  batch_size: 256
  n_epochs: 10
  gamma: 0.98
  gae_lambda: 0.9
  sequence_length: 8

env:
  wrappers:
    - {_target_: border_hydra.envs.wrappers.KeepEntries, entries: [0, 2]}

network:
  memory: gru
  memory_size: 32

optimizer:
  lr: 0.002

trainer:
  opt_interval: 512
  max_opts: 195
  eval_interval: 19
