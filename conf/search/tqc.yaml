# @package _global_
defaults:
  - sac
  - _self_

hydra:
  sweeper:
    params:
      agent.n_dropped: choice(0, 1, 2, 5)
