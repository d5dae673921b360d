# @package _global_
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      optimizer.lr: tag(log, interval(1e-5, 1e-2))
      agent.actor_beta: tag(log, interval(0.001, 1.0))
      agent.critic_beta: tag(log, interval(0.0001, 0.1))
      critic.tau: tag(log, interval(0.001, 0.05))
