# @package _global_
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      optimizer.lr: tag(log, interval(1e-5, 1e-2))
      agent.batch_size: choice(64, 128, 256)
      agent.chunk: choice(1, 4, 8, 16)
      network.layer_norm: choice(false, true)
