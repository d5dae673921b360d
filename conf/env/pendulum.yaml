defaults:
  - default
  - _self_

id: Pendulum-v1
