defaults:
  - default
  - _self_

id: speed_limit:SpeedLimit-v0
