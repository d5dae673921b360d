# Adam with the larger eps that PPO is published with.
defaults:
  - adamw
  - _self_

eps: 1.0e-5
weight_decay: 0.0
