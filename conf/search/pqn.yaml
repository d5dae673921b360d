# @package _global_
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      optimizer.lr: tag(log, interval(5e-5, 5e-3))
      agent.gamma: choice(0.95, 0.98, 0.99, 0.995)
      agent.q_lambda: choice(0.3, 0.65, 0.8, 0.9, 0.95)
      agent.explorer.eps_final: tag(log, interval(0.005, 0.2))
