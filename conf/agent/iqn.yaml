# @package _global_
agent:
  kind: iqn
  batch_size: 64
  n_updates_per_opt: 1
  discount_factor: 0.99
  tau: 1.0
  soft_update_interval: 24
  sample_percents_pred: uniform8
  sample_percents_tgt: uniform8
  sample_percents_act: const32
  dueling: false
  fit_mean: true # a squared error sets the quantiles' mean, so that rare outcomes count in full
  explorer:
    kind: epsilon_greedy # epsilon_greedy or softmax
    eps_start: 1.0
    eps_final: 0.04
    final_step: null # null: a fifth of the budget's env steps
    temperature: 0.02 # of the softmax
  model_config:
    feature_dim: null # null: what f_config's network puts out
    embed_dim: 64
    # Patches: a null or missing field comes from `network` or `optimizer`.
    f_config: {units: null, activation: null, layer_norm: null}
    m_config: {units: null, activation: null, layer_norm: null}
    opt_config: {kind: null, lr: null, weight_decay: null, max_grad_norm: null}

optimizer:
  lr: 1.0e-3
  max_grad_norm: 10.0

trainer:
  max_opts: 25000
  opt_interval: 2
