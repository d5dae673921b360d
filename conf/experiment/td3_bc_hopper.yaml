# @package _global_
# Built on iql_hopper. Needs dataset.source.
defaults:
  - iql_hopper
  - override /agent: td3_bc

agent:
  alpha: 1.0 # one policy made the data, so it tells little of other actions

network:
  layer_norm: true
