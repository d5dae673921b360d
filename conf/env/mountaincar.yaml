defaults:
  - default
  - _self_

id: MountainCar-v0
