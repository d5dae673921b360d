defaults:
  - default
  - _self_

id: LunarLander-v3
