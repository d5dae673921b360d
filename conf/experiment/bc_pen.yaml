# @package _global_
# Border's settings for Minari's pen. Not measured here.
defaults:
  - override /agent: bc
  - override /optimizer: adamw
  - override /dataset: pen_human

agent:
  batch_size: 256

network:
  activation_out: tanh

optimizer:
  lr: 0.0003
  schedule: constant

dataset:
  normalize_obs: false

trainer:
  max_opts: 1000000
  eval_interval: 10000
  flush_record_interval: 5000
  record_compute_cost_interval: 5000
