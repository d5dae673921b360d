# Batch norm on the input and before each activation, and each unit's weights kept at length 1.
defaults:
  - mlp
  - _self_

kind: xqc
