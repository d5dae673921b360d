# @package _global_
defaults:
  - override /actor: mlp2
  - override /critic: multi

agent:
  kind: td3_bc
  batch_size: 256
  n_updates_per_opt: 1
  gamma: 0.99
  critic_loss: mse # mse or smooth_l1
  alpha: 2.5 # the weight of Q beside that of copying the data
  policy_delay: 2 # updates for each step of the actor and the targets
  actor_value: first # min, mean or first, of the critics' values
  # Noise, in units of half the actions' range:
  explore_std: 0.1
  target_std: 0.2
  target_clip: 0.5

actor:
  action_limit:
    kind: tanh

optimizer:
  lr: 3.0e-4

buffer:
  capacity: 1000000

trainer:
  max_opts: 30000
