---
model_config:
  q_config:
    n_stack: 3
    out_dim: 0
  opt_config:
    Adam:
      lr: 0.0002
min_transitions_warmup: 700
batch_size: 24
explorer:
  EpsilonGreedy:
    eps_final: 0.1
    final_step: 5000
clip_td_err: [0.0, 2.0]
device:
  Cuda: 1
phantom: ~
