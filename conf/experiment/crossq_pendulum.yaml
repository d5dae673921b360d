# @package _global_
# sac_pendulum's settings, for 10,000 env steps.
defaults:
  - sac_pendulum
  - override /agent: crossq
  - override /optimizer: crossq

agent:
  policy_delay: 3 # as published
