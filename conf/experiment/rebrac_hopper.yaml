# @package _global_
# Built on iql_hopper. Needs dataset.source.
defaults:
  - iql_hopper
  - override /agent: rebrac

agent: # one policy made the data, so it tells little of other actions
  actor_beta: 0.5
  critic_beta: 0.015
