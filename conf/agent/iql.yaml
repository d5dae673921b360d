# @package _global_
defaults:
  - override /actor: mlp3
  - override /critic: multi

agent:
  kind: iql
  batch_size: 256
  n_updates_per_opt: 1
  gamma: 0.99
  critic_loss: mse # mse or smooth_l1
  inv_lambda: 20.0
  exp_adv_max: 20.0
  adv_softmax: false
  tau_iql: 0.7
  value_config:
    # Patches: a null or missing field comes from `network` or `optimizer`.
    value_config: {units: null, activation: null, layer_norm: null}
    opt_config: {kind: null, lr: null, weight_decay: null, max_grad_norm: null}

optimizer:
  lr: 1.0e-3

buffer:
  capacity: 1000000

trainer:
  max_opts: 30000
