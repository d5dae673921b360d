capacity: 100000
seed: 42 # mixed with the run's seed
n_step: 1
per_config: null
her_config: null
