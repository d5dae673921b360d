# @package _global_
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      optimizer.lr: tag(log, interval(1e-5, 1e-2))
      agent.batch_size: choice(32, 64, 128)
      agent.discount_factor: choice(0.95, 0.98, 0.99, 0.995)
      agent.tau: tag(log, interval(0.002, 1.0))
