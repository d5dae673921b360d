# @package _global_
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      optimizer.lr: tag(log, interval(3e-5, 3e-3))
      agent.gamma: choice(0.9, 0.95, 0.98, 0.99, 0.995)
      agent.gae_lambda: choice(0.8, 0.9, 0.95, 0.98)
      agent.clip_range: choice(0.1, 0.2, 0.3)
      agent.ent_coef: tag(log, interval(1e-5, 0.05))
