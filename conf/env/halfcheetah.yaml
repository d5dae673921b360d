defaults:
  - default
  - _self_

id: HalfCheetah-v5
