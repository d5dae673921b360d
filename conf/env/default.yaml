id: null # any Gymnasium id; null is the dataset's environment, or CartPole-v1 without a dataset
_target_: null # a function that returns an environment, a batched one or a PettingZoo ParallelEnv
kwargs: {}
max_episode_steps: null # null: the environment's own limit
action_repeat: 1 # the environment's steps for each action
wrappers: [] # each a _target_ and its keyword arguments
train_wrappers: [] # around those, in training alone
n_envs: 1
vector: sync # sync or subprocess; native or envpool for a simulator that steps all copies in one call
info_keys: [] # recorded from the last `info` of each training episode
normalize_obs: true # by the statistics of the collected steps, which are saved with the weights
normalize_reward: true # by the spread of the discounted returns, a dataset's too
clip_normalized: false # true scales as VecNormalize does, which clips rewards
exclusive: false # true: only one instance may exist, which training and evaluation share
privileged: [] # the keys of a Dict observation that only critics see
