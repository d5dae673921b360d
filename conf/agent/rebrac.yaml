# @package _global_
defaults:
  - override /actor: mlp2
  - override /critic: multi

agent:
  kind: rebrac
  batch_size: 256
  n_updates_per_opt: 1
  gamma: 0.99
  critic_loss: mse # mse or smooth_l1
  actor_beta: 0.01 # the weight of the distance from the data, in the loss of the actor
  critic_beta: 0.001 # and in the target of the critics
  policy_delay: 2 # updates for each step of the actor and the targets
  actor_value: min # min, mean or first, of the critics' values
  # Noise, in units of half the actions' range:
  explore_std: 0.1
  target_std: 0.2
  target_clip: 0.5

actor:
  action_limit:
    kind: tanh

critic:
  q_config:
    layer_norm: true

optimizer:
  lr: 1.0e-3

buffer:
  capacity: 1000000

trainer:
  max_opts: 30000
