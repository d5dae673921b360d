# @package _global_
agent:
  kind: bc
  batch_size: 256
  n_updates_per_opt: 1
  action_type: null # discrete or continuous; null takes it from the action space
  record_verbose_level: 0
  policy_model_config:
    # Patches: a null or missing field comes from `network` or `optimizer`.
    policy_model_config: {units: null, activation: null, layer_norm: null}
    opt_config: {kind: null, lr: null, weight_decay: null, max_grad_norm: null}

optimizer:
  lr: 1.0e-3

trainer:
  max_opts: 10000
