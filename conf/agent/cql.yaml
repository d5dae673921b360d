# @package _global_
defaults:
  - override /actor: mlp2
  - override /critic: multi

agent:
  kind: cql
  batch_size: 256
  n_updates_per_opt: 1
  gamma: 0.99
  critic_loss: mse # mse or smooth_l1
  conservative_weight: null # null is 5, or 1 with discrete actions
  temperature: 0.05 # the unit in which the loss measures values; the paper's 1 suits rewards of about 1
  # With continuous actions:
  n_action_samples: 10
  calibrated: false # Cal-QL
  ent_coef_mode:
    kind: auto # auto or fix
    alpha: 0.01 # under fix
    initial: 0.01 # under auto
    target_entropy: null # under auto; null is minus the action size
    lr: null # under auto; null is the actor's rate
  # Online, with discrete actions:
  explorer:
    kind: epsilon_greedy # epsilon_greedy or softmax
    eps_start: 0.1
    eps_final: 0.02
    final_step: null # null: a fifth of the budget's env steps
    temperature: 0.02 # of the softmax

actor:
  action_limit:
    kind: tanh

optimizer:
  lr: 3.0e-4

buffer:
  capacity: 1000000

trainer:
  max_opts: 30000
