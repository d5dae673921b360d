# @package _global_
defaults:
  - override /actor: mlp2
  - override /critic: multi

agent:
  kind: td3
  batch_size: 128
  n_updates_per_opt: 1
  sequence_length: 8 # with network.memory
  burn_in: 2 # of those steps, the first only refresh the memory
  gamma: 0.99
  critic_loss: mse # mse or smooth_l1
  policy_delay: 2 # updates for each step of the actor and the targets
  actor_value: first # min, mean or first, of the critics' values
  saturation_penalty: 0.001 # draws the actor back from where its tanh has no slope
  # Noise, in units of half the actions' range:
  explore_std: 0.1
  target_std: 0.2
  target_clip: 0.5

actor:
  action_limit:
    kind: tanh

critic:
  tau: 0.02
optimizer:
  lr: 1.0e-3

buffer:
  capacity: 1000000

trainer:
  max_opts: 20000
