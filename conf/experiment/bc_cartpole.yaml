# @package _global_
# Needs dataset.source; `border-hydra collect` makes a dataset.
defaults:
  - override /agent: bc
  - override /optimizer: adam
  - override /env: cartpole

optimizer:
  lr: 0.001

trainer:
  max_opts: 10000
