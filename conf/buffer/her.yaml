capacity: 100000
seed: 42 # mixed with the run's seed
n_step: 1
per_config: null
her_config:
  share: 0.8 # of the sampled rows, which get a goal that their episode went on to achieve
