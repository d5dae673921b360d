# A sweep run by W&B:  wandb sweep examples/wandb_sweep.yaml  and then  wandb agent SWEEP_ID
program: border_hydra
method: bayes
metric:
  name: job_score  # the final score; with n_seeds, their mean
  goal: maximize
parameters:
  experiment:
    value: sac_pendulum
  n_seeds:
    value: 3
  optimizer:
    values: [adam, adamw]
  optimizer.lr:
    distribution: log_uniform_values
    min: 1.0e-5
    max: 1.0e-2
  optimizer.max_grad_norm:
    values: [null, 10.0]
  agent.batch_size:
    distribution: q_log_uniform_values
    min: 64
    max: 256
    q: 32
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - ${args_no_hyphens}  # key=value, as Hydra wants it
