# @package _global_
# Built on iql_pendulum. Needs dataset.source.
defaults:
  - iql_pendulum
  - override /agent: td3_bc

agent:
  alpha: 40.0 # for data with much random play, which is not worth copying

network:
  layer_norm: true
