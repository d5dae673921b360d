# @package _global_
# sac_pendulum's settings, for 10,000 env steps.
defaults:
  - sac_pendulum
  - override /agent: td3
