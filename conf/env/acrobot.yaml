defaults:
  - default
  - _self_

id: Acrobot-v1
