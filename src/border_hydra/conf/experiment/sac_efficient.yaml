# @package _global_
# For any task with continuous actions, in 100,000 env steps: give `env=` or `env.id=`.
# Small critics with layer norm take two updates per env step.
defaults:
  - override /agent: sac
  - override /optimizer: adamw
  - override /env: pendulum

compile: true

agent:
  batch_size: 128
  n_updates_per_opt: 2
  policy_delay: 2
  actor_value: mean # a more cautious agent tends to settle for a dive on Hopper
  ent_coef_mode:
    initial: 0.2
    entropy_per_dim: -0.33

critic:
  tau: 0.04

network:
  units: [128, 128]
  layer_norm: true

env:
  normalize_obs: true

buffer:
  capacity: 100000
  n_step: 2 # with 1, Walker2d learns far more slowly

optimizer:
  lr: 0.001
  schedule: cosine
  schedule_opts: 96000 # change it with trainer.max_opts
  final_lr_scale: 0.05

trainer:
  max_opts: 96000
  warmup_period: 4000
  eval_interval: 12000
