# @package _global_
# For 100,000 env steps, from the package's own grid and direction.
defaults:
  - override /agent: ppo

agent:
  batch_size: 128
  n_epochs: 4
  ent_coef: 0.01

env:
  id: MiniGrid-DoorKey-5x5-v0

trainer:
  opt_interval: 1024
  max_opts: 97
  eval_interval: 9
