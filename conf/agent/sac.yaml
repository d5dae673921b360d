# @package _global_
defaults:
  - override /actor: mlp2
  - override /critic: multi

agent:
  kind: sac
  batch_size: 128
  n_updates_per_opt: 1
  sequence_length: 8 # with network.memory
  burn_in: 2 # of those steps, the first only refresh the memory
  gamma: 0.99
  critic_loss: mse # mse or smooth_l1
  policy_delay: 1 # updates for each step of the actor
  actor_value: min # min, mean or first, of the critics' values
  ent_coef_mode:
    kind: auto # auto or fix
    alpha: 0.01 # under fix
    # Under auto:
    initial: 0.01
    target_entropy: null # null follows from one of the next two
    entropy_per_dim: -1.0 # of continuous actions
    entropy_share: 0.5 # of the most entropy that discrete actions allow
    lr: null # null is the actor's rate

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
