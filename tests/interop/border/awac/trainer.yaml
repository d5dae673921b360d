---
opt_interval: 4
warmup_period: 100
max_opts: 50
eval_interval: 25
save_interval: 18446744073709551615
flush_record_interval: 10
record_compute_cost_interval: 18446744073709551615
record_agent_info_interval: 5
