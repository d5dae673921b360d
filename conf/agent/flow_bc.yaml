# @package _global_
agent:
  kind: flow_bc
  batch_size: 256
  n_updates_per_opt: 1
  chunk: 1 # actions that are drawn together, and then taken in turn
  flow_steps: 10 # from noise to an action
  # Patches: a null or missing field comes from `network` or `optimizer`.
  flow_config: {units: null, activation: null, layer_norm: null}
  opt_config: {kind: null, lr: null, weight_decay: null, max_grad_norm: null}

optimizer:
  lr: 2.0e-3

evaluation:
  deterministic: false # it draws its noise in evaluation and in the exports too

trainer:
  max_opts: 10000
