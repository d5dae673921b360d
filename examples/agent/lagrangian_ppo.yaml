# @package _global_
defaults:
  - ppo
  - _self_

agent:
  _target_: lagrangian_ppo.LagrangianPpo
  cost_key: cost # in each step's info
  cost_limit: 25.0 # on the mean of an episode's sum
  # The multiplier follows the excess over the limit, as a share of it:
  multiplier_lr: 0.2 # times the sum of all rollouts' excesses
  multiplier_gain: 1.0 # times the latest one
