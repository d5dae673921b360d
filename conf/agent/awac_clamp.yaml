# @package _global_
# AWAC with a clamped actor.
defaults:
  - awac
  - _self_

actor:
  action_limit:
    kind: clamp
