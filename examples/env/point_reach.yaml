defaults:
  - default
  - _self_

id: point_reach:PointReach-v0 # imports the module, which registers the id
kwargs:
  speed: 0.1
