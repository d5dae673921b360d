# @package _global_
defaults:
  - override /optimizer: ppo

agent:
  kind: ppo
  batch_size: null # null: 64, or about a step of each copy if there are more
  n_epochs: 10
  n_updates_per_opt: null # null: n_epochs passes over the rollout
  gamma: 0.99
  gae_lambda: 0.95
  normalize_advantage: true # over the rollout; or minibatch, or false
  clip_range: 0.2
  clip_range_vf: null # null: the value is not clipped
  vf_coef: 0.5
  ent_coef: 0.0
  target_kl: null # the rest of a rollout's updates are left out from 1.5 times this
  desired_kl: null # the rate adapts to keep the KL near this, in place of a schedule; RSL-RL has 0.01
  min_lr: 1.0e-5 # under desired_kl
  max_lr: 1.0e-2
  ortho_init: true
  log_std_init: 0.0
  sequence_length: 16 # with network.memory
  # Patches: a null or missing field comes from `network` or `optimizer`.
  policy_config: {units: null, activation: null, layer_norm: null}
  value_config: {units: null, activation: null, layer_norm: null}
  opt_config: {kind: null, lr: null, weight_decay: null, max_grad_norm: null}

network:
  units: [64, 64]
  activation: tanh

optimizer:
  lr: 1.0e-3
  max_grad_norm: 0.5

env:
  n_envs: 8

trainer:
  opt_interval: null # a rollout's env steps, over all copies; null: 2,048, or more to give each copy 32
  max_opts: 100
  warmup_period: 0
  warmup_actions: policy
  eval_interval: 5
  flush_record_interval: 1
  record_compute_cost_interval: 5
  record_agent_info_interval: 1
