# @package _global_
# For 2 million env steps, about an hour on one core. The convolutions are those of DQN's first paper, which
# cost a third of the usual ones.
defaults:
  - override /agent: pqn
  - override /env: atari
  - override /network: cnn

env:
  id: ALE/Pong-v5
  vector: native
  n_envs: 16

agent:
  batch_size: 64
  n_epochs: 3
  q_lambda: 0.8
  dueling: true
  explorer:
    eps_final: 0.01
    final_step: 150000

network:
  convolutions: [[16, 8, 4], [32, 4, 2]]
  image_features: 256
  units: []

optimizer:
  lr: 5.0e-4

evaluation:
  episodes: 4
  epsilon: 0.001
  max_episode_steps: 27000

trainer:
  opt_interval: 512
  max_opts: 4000
  eval_interval: 500
  flush_record_interval: 50
  record_compute_cost_interval: 50
  record_agent_info_interval: 10
