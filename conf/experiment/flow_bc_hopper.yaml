# @package _global_
# Needs dataset.source. For 50,000 steps from `border-hydra collect`, not for D4RL's million.
defaults:
  - override /agent: flow_bc
  - override /optimizer: adam
  - override /env: hopper

agent:
  batch_size: 128

network:
  units: [128, 128]

optimizer:
  lr: 0.002
  schedule: cosine

trainer:
  max_opts: 4000
  eval_interval: 2000
