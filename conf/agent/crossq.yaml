# @package _global_
defaults:
  - sac
  - _self_
  - override /optimizer: crossq

agent:
  kind: crossq
  output_scale: 0.05 # batch norm gives outputs of size 1, which would drown scaled rewards

network:
  batch_renorm: true
