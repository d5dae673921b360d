# @package _global_
# Border's Atari settings, for 10 million env steps. Not measured here.
defaults:
  - override /agent: dqn
  - override /optimizer: adam
  - override /env: atari
  - override /network: atari_cnn

env:
  normalize_reward: false # they are clipped to ±1, by convention
  id: ALE/Pong-v5

agent:
  critic_loss: smooth_l1
  batch_size: 32
  tau: 1.0
  soft_update_interval: 10000
  double_dqn: false
  explorer:
    eps_final: 0.02
    final_step: 1000000

optimizer:
  lr: 0.0001
  schedule: constant

buffer:
  capacity: 262144

evaluation:
  episodes: 5
  epsilon: 0.01
  max_episode_steps: 27000

trainer:
  max_opts: 2500000
  opt_interval: 4
  warmup_period: 10000
  eval_interval: 50000
  flush_record_interval: 5000
  record_compute_cost_interval: 5000
  record_agent_info_interval: 500
