# @package _global_
# Meant for offline use: give it dataset.source.
defaults:
  - override /agent: iql
  - override /optimizer: adam
  - override /env: pendulum

agent:
  batch_size: 256
  inv_lambda: 3.0
  tau_iql: 0.7

optimizer:
  lr: 0.001

buffer:
  capacity: 100000

trainer:
  max_opts: 30000
