# @package _global_
# Built on iql_hopper. Needs dataset.source.
defaults:
  - iql_hopper
  - override /agent: cql

agent:
  n_action_samples: 2 # a quarter of the work of the usual 10
