source: null # a data file such as a CSV or HDF5 one, a folder of logs, a Minari id or folder, or a list of them
columns: # of a table; null: the usual names
  observations: null # a name or a list
  actions: null # a name or a list
  rewards: null
  episode: null # the id of a row's episode
  terminals: null
  timeouts: null
  step: null # a number or a time that orders an episode's rows
  propensity: null # the probability with which the logged action was taken
episode_ends: null # where the data does not show it: terminated, timeout, never, every_row or guess
actions: null # what whole numbers are: amounts, choices or as_written; null: by the agent and the data
online: false # true also collects from the environment, with the dataset in the buffer
share: null # of each batch that the dataset gives, when online; null: in proportion to its rows
normalize_obs: true # by the statistics of its training rows
reward_scale: 1.0
reward_shift: 0.0
holdout: null # the share of episodes kept out of training; null: 0.2 with no environment
ref_min_score: null # null: the dataset's own reference scores, if it has them
ref_max_score: null
