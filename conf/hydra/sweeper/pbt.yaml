# Population-based training: the members of one pack train together, and the worst go on from copies of the best.
_target_: hydra_plugins.border_hydra_sweeps.pbt_sweeper.PbtSweeper
population: 8
interval: 1     # evaluations between two rounds
quantile: 0.25  # this share of the worst members copies from this share of the best; 0 is random search
resample: 0.25  # the chance that a copied value is drawn anew
perturb: 0.2    # otherwise it is multiplied by 1 plus or minus this
params: {}      # key: a sweep in Hydra's grammar
start: null     # narrower sweeps for the first values, such as {optimizer.lr: 'interval(1e-4,3e-4)'}
