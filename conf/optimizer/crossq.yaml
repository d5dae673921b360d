# Adam with the lower beta1 that CrossQ is published with.
defaults:
  - adamw
  - _self_

beta1: 0.5
weight_decay: 0.0
