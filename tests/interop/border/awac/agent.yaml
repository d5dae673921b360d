---
actor_config:
  policy_config:
    in_dim: 3
    units:
      - 8
      - 6
    out_dim: 1
    activation_out: None
  opt_config:
    Adam:
      lr: 0.0001
  min_log_std: -5.0
  max_log_std: 1.5
  action_limit:
    Clamp:
      action_min: -1.5
      action_max: 2.0
critic_config:
  n_nets: 3
  q_config:
    in_dim: 4
    units:
      - 10
    out_dim: 1
    activation_out: None
  opt_config:
    AdamW:
      lr: 0.0001
      beta1: 0.8
      beta2: 0.99
      eps: 1e-7
      weight_decay: 0.05
  tau: 0.02
gamma: 0.949999988079071
n_updates_per_opt: 2
batch_size: 16
critic_loss: SmoothL1
inv_lambda: 3.0
exp_adv_max: 50.0
adv_softmax: true
device: Cpu
tau: 0.005
min_lstd: -20.0
max_lstd: 2.0
reward_scale: 1.0
n_critics: 2
seed: ~
