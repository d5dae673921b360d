# @package _global_
# Online as it stands; offline with dataset.source.
defaults:
  - override /agent: awac
  - override /optimizer: adam
  - override /env: pendulum

agent:
  batch_size: 256

optimizer:
  lr: 0.001

buffer:
  capacity: 100000

trainer:
  max_opts: 30000
