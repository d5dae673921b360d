# @package _global_
# Needs dataset.source. Tuned on 20,000 steps from `border-hydra collect`, of expert, noisy and mixed play.
defaults:
  - override /agent: iql
  - override /optimizer: adam
  - override /env: pendulum

agent:
  batch_size: 128
  gamma: 0.98

actor:
  action_limit:
    kind: tanh # with clamp, more seeds fall short of an expert's data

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
