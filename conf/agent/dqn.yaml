# @package _global_
agent:
  kind: dqn
  batch_size: 64
  n_updates_per_opt: 1
  sequence_length: 8 # with network.memory
  burn_in: 2 # of those steps, the first only refresh the memory
  discount_factor: 0.99
  tau: 1.0
  soft_update_interval: 24
  double_dqn: true
  dueling: false
  critic_loss: mse # mse, or smooth_l1, which underrates rare large outcomes
  clip_reward: null
  clip_td_err: null
  record_verbose_level: 0
  explorer:
    kind: epsilon_greedy # epsilon_greedy or softmax
    eps_start: 1.0
    eps_final: 0.04
    final_step: null # null: a fifth of the budget's env steps
    temperature: 0.02 # of the softmax
  model_config:
    # Patches: a null or missing field comes from `network` or `optimizer`.
    q_config: {units: null, activation: null, layer_norm: null}
    opt_config: {kind: null, lr: null, weight_decay: null, max_grad_norm: null}

optimizer:
  lr: 1.0e-3
  max_grad_norm: 10.0

trainer:
  max_opts: 25000
  opt_interval: 2
