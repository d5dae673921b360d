# @package _global_
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      optimizer.lr: tag(log, interval(1e-5, 1e-2))
      agent.conservative_weight: tag(log, interval(0.03, 10.0))
      critic.tau: tag(log, interval(0.001, 0.05))
