# @package _global_
agent:
  kind: pqn
  batch_size: null # null: 64, or about a step of each copy if there are more
  n_epochs: 4
  n_updates_per_opt: null # null: n_epochs passes over the rollout
  gamma: 0.99
  q_lambda: 0.8
  dueling: false
  explorer:
    kind: epsilon_greedy # epsilon_greedy or softmax
    eps_start: 1.0
    eps_final: 0.05
    final_step: null # null: a fifth of the budget's env steps
    temperature: 0.02 # of the softmax
  # Patches: a null or missing field comes from `network` or `optimizer`.
  q_config: {units: null, activation: null, layer_norm: null}
  opt_config: {kind: null, lr: null, weight_decay: null, max_grad_norm: null}

network:
  units: [128, 128]
  layer_norm: true
  conv_norm: true

optimizer:
  lr: 1.0e-3
  max_grad_norm: 10.0

env:
  n_envs: 32

trainer:
  opt_interval: null # a rollout's env steps, over all copies; null: 2,048, or more to give each copy 32
  max_opts: 100
  warmup_period: 0
  warmup_actions: policy
  eval_interval: 5
  flush_record_interval: 1
  record_compute_cost_interval: 5
  record_agent_info_interval: 1
