defaults:
  - default
  - _self_

id: Hopper-v5
