# @package _global_
# Three agents learn to cover three landmarks, with the team's state as the critic's input.
defaults:
  - override /agent: ppo

env:
  _target_: mpe2.simple_spread_v4.parallel_env

agent:
  gamma: 0.9 # an episode has only 25 steps
  gae_lambda: 0.8
  batch_size: 256

trainer:
  max_opts: 130
  eval_interval: 26
