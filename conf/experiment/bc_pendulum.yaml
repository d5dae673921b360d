# @package _global_
# Needs dataset.source; `border-hydra collect` makes a dataset.
defaults:
  - override /agent: bc
  - override /optimizer: adam
  - override /env: pendulum

network:
  units: [64, 64]

optimizer:
  lr: 0.003
  schedule: cosine

trainer:
  max_opts: 3000
