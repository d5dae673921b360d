capacity: 100000
seed: 42 # mixed with the run's seed
n_step: 1
per_config:
  alpha: 0.6
  beta_0: 0.4
  beta_final: 1.0
  n_opts_final: null # the opt at which β reaches beta_final; null: the budget's last
  normalize: all # by the largest weight in the buffer (all) or in the batch (batch)
her_config: null
