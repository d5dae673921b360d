---
max_train_steps: 9000
n_episodes_per_eval: 3
record_interval: 300
flush_record_interval: 600
model_dir: "./model"
sync_interval: 1
