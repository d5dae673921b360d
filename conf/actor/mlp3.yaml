# The log std is a free parameter.
kind: mlp3
min_log_std: -20.0
max_log_std: 2.0
action_limit: # a null bound is the action space's own
  kind: clamp # clamp or tanh
  action_min: null
  action_max: null
  action_scale: null
# Patches: a null or missing field comes from `network` or `optimizer`.
policy_config: {units: null, activation: null, layer_norm: null}
opt_config: {kind: null, lr: null, weight_decay: null, max_grad_norm: null}
