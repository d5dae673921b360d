# @package _global_
defaults:
  - sac
  - _self_

agent:
  kind: tqc
  actor_value: mean
  n_quantiles: 25 # per critic
  n_dropped: 2 # per critic, from the top of the pooled targets
  fit_mean: true # a squared error sets the quantiles' mean, so that rare outcomes count in full
