# @package _global_
# Border's settings for Minari's pen. Not measured here.
defaults:
  - override /agent: awac
  - override /optimizer: adam
  - override /dataset: pen_human

agent:
  batch_size: 256
  inv_lambda: 10.0

actor:
  action_limit:
    kind: clamp

network:
  units: [256, 256, 256]

optimizer:
  lr: 0.0003
  schedule: constant

env:
  normalize_reward: false

dataset:
  normalize_obs: false

trainer:
  max_opts: 1000000
  eval_interval: 10000
  flush_record_interval: 5000
  record_compute_cost_interval: 5000
