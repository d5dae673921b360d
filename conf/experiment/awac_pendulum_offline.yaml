# @package _global_
# Needs dataset.source. Tuned on 20,000 steps from `border-hydra collect`, of expert, noisy and mixed play.
defaults:
  - override /agent: awac
  - override /optimizer: adam
  - override /env: pendulum

agent:
  batch_size: 128
  gamma: 0.98
  inv_lambda: 20.0 # a higher one gains on mixed data, and fails on expert data
  adv_softmax: true

critic:
  tau: 0.05

network:
  units: [64, 64]

optimizer:
  lr: 0.006
  schedule: cosine

buffer:
  capacity: 100000

trainer:
  max_opts: 3000
