# @package _global_
defaults:
  - override /actor: mlp3
  - override /critic: multi

agent:
  kind: awac
  batch_size: 256
  n_updates_per_opt: 1
  gamma: 0.99
  critic_loss: mse # mse or smooth_l1
  inv_lambda: 30.0
  exp_adv_max: 100.0
  adv_softmax: false

actor:
  action_limit:
    kind: tanh

optimizer:
  lr: 1.0e-3

buffer:
  capacity: 1000000

trainer:
  max_opts: 30000
