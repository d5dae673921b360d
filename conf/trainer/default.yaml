# null means never. Counted in opts:
max_opts: 20000
eval_interval: 1000
save_interval: null
flush_record_interval: 500
record_compute_cost_interval: 500
record_agent_info_interval: 100
# Counted in updates:
diagnostics_interval: 2000
# Counted in env steps:
opt_interval: 1
warmup_period: null # null: 5·√(the budget's env steps)
max_env_steps: null
eval_env_interval: null

warmup_actions: random # random, held or policy
