# Slurm through submitit. A job that is pre-empted or runs out of time saves and is requeued.
defaults:
  - submitit_slurm

name: border-hydra
partition: null
timeout_min: 240
mem_gb: 8
signal_delay_s: 180  # the time a job has to save
max_num_timeout: 100
