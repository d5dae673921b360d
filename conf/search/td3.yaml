# @package _global_
defaults:
  - sac
  - _self_

hydra:
  sweeper:
    params:
      agent.explore_std: interval(0.05, 0.4)
