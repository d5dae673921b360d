# @package _global_
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      optimizer.lr: tag(log, interval(1e-5, 1e-2))
      agent.batch_size: choice(64, 128, 256)
      agent.gamma: choice(0.95, 0.98, 0.99, 0.995)
      critic.tau: tag(log, interval(0.001, 0.05))
