defaults:
  - _self_
  - border_hydra
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null
  job:
    name: border-hydra
    chdir: false
