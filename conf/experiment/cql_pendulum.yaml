# @package _global_
# Built on iql_pendulum. Needs dataset.source.
defaults:
  - iql_pendulum
  - override /agent: cql

agent:
  conservative_weight: 0.1 # for data with much random play, which is not worth copying
  n_action_samples: 3
