# @package _global_
# For 100,000 env steps, a tenth of sac_hopper's. n-step returns make the most of them.
defaults:
  - override /agent: sac
  - override /optimizer: adam
  - override /env: hopper

agent:
  gamma: 0.995 # at 0.99, most tuning seeds ended with a return of about 500 or less

critic:
  tau: 0.04

network:
  units: [128, 128]

buffer:
  capacity: 100000
  n_step: 2

trainer:
  max_opts: 48000
  opt_interval: 2
  warmup_period: 4000
  eval_interval: 4000
