# Residual blocks: one for each of `units`, all of one width.
defaults:
  - mlp
  - _self_

kind: simba
