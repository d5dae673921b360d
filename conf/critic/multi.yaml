n_nets: 2
n_min: null # the targets' minimum is over a random this many; null: over all
tau: 0.005
n_atoms: null # makes the critics categorical, in SAC and TD3; 101 is usual
value_limit: 5.0 # the atoms span ± this at first, and widen if values outgrow them
dynamics_units: [] # hidden layers of a model of one step, whose features the critics get too
# Patches: a null or missing field comes from `network` or `optimizer`.
q_config: {units: null, activation: null, layer_norm: null}
opt_config: {kind: null, lr: null, weight_decay: null, max_grad_norm: null}
