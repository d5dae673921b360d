defaults:
  - default
  - _self_

id: FetchReachDense-v4
