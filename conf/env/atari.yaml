defaults:
  - default
  - _self_

id: ALE/Pong-v5
atari:
  frame_skip: 4
  n_stack: 4
  noop_max: 30
  clip_reward: true # in training alone
  episodic_life: true # in training alone
