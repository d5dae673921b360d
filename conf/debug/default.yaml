# @package _global_
# A few seconds of everything, to see that a config runs.
trainer:
  max_opts: 20
  max_env_steps: null
  warmup_period: 50
  eval_interval: 10
  eval_env_interval: null
  flush_record_interval: 10
  record_compute_cost_interval: 10
  record_agent_info_interval: 1
evaluation:
  episodes: 1
  max_episode_steps: 200
buffer:
  capacity: 1000
logger:
  kind: none
compile: false
