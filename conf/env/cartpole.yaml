defaults:
  - default
  - _self_

id: CartPole-v1
