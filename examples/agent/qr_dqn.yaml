# @package _global_
agent:
  _target_: qr_dqn.QrDqn
  batch_size: 64
  n_quantiles: 10
  gamma: 0.99
  tau: 0.01
  epsilon: 0.1
  # Patches: a null or missing field comes from `network` or `optimizer`.
  q_config: {units: null}
  opt_config: {lr: null}

trainer:
  max_opts: 30000
