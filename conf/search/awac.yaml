# @package _global_
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      optimizer.lr: tag(log, interval(1e-5, 1e-2))
      agent.batch_size: choice(64, 128, 256)
      agent.inv_lambda: tag(log, interval(3.0, 300.0))
      critic.tau: tag(log, interval(0.001, 0.05))
