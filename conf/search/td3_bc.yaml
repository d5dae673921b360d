# @package _global_
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      optimizer.lr: tag(log, interval(1e-5, 1e-2))
      agent.alpha: tag(log, interval(0.3, 30.0))
      critic.tau: tag(log, interval(0.001, 0.05))
