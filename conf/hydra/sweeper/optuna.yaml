# Searches for the highest final evaluation. `+search=AGENT` selects this and gives it a space.
_target_: hydra_plugins.border_hydra_sweeps.optuna_sweeper.OptunaSweeper
n_trials: 20
n_jobs: 1            # trials handed to the launcher at once
sampler: tpe         # or random
n_startup_trials: 8  # drawn at random before TPE takes over
seed: 0
pruner: none         # or median, or asha
prune_after: 2       # evaluations that every trial has
params: {}           # key: a sweep in Hydra's grammar
start: null          # the first trial's values, such as {optimizer.lr: 1e-3}
