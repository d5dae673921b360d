defaults:
  - default
  - _self_

id: Walker2d-v5
