# @package _global_
# For any task with continuous actions, in 100,000 env steps: give `env=` or `env.id=`.
# Small categorical critics, fed by a model of the dynamics, take three updates per env step.
defaults:
  - override /agent: sac
  - override /optimizer: adam # even a little weight decay slows HalfCheetah
  - override /env: pendulum

compile: true

agent:
  n_updates_per_opt: 3
  policy_delay: 3
  gamma: 0.995 # at 0.99, a dive on Hopper is worth nearly as much as hopping on
  actor_value: mean # a more cautious agent tends to settle for that dive
  ent_coef_mode:
    entropy_per_dim: -0.45

schedules:
  agent:
    # Far-sighted from the start, a run on Hopper often settles for standing.
    gamma: {start: 0.975, over: 0.6, rise_only: true}

critic:
  tau: 0.06
  n_atoms: 51
  dynamics_units: [128, 128]

network:
  units: [128, 128]
  layer_norm: true
  activation: elu

buffer:
  capacity: 100000
  n_step: 2 # with 1, Walker2d learns far more slowly

optimizer:
  lr: 5.0e-4

trainer:
  max_opts: 96000
  warmup_period: 4000
  eval_interval: 12000
