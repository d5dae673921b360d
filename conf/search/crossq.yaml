# @package _global_
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      optimizer.lr: tag(log, interval(1e-5, 1e-2))
      agent.batch_size: choice(64, 128, 256)
      agent.gamma: choice(0.95, 0.98, 0.99, 0.995)
      agent.policy_delay: choice(1, 2, 3)
