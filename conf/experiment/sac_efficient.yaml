# @package _global_
# For any task with continuous actions, in 100,000 env steps: give `env=` or `env.id=`.
# Small critics with layer norm take two updates per env step.
defaults:
  - override /agent: sac
  - override /optimizer: adamw
  - override /env: pendulum

compile: true

agent:
  n_updates_per_opt: 2
  policy_delay: 2
  actor_value: mean # a more cautious agent tends to settle for a dive on Hopper
  ent_coef_mode:
    entropy_per_dim: -0.33

critic:
  tau: 0.04

network:
  units: [128, 128]
  layer_norm: true

buffer:
  capacity: 100000
  n_step: 2 # with 1, Walker2d learns far more slowly

optimizer:
  schedule: cosine

trainer:
  max_opts: 96000
  warmup_period: 4000
  eval_interval: 12000
