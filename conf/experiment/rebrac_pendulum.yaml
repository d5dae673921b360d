# @package _global_
# Built on iql_pendulum. Needs dataset.source.
defaults:
  - iql_pendulum
  - override /agent: rebrac

agent:
  actor_beta: 0.03
