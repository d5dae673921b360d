episodes: 10 # 0 turns evaluation off
seed: 1000000 # episode i is reset with seed + i
deterministic: true # false scores the policy with its actions sampled
epsilon: 0.0 # the chance of a random action
max_episode_steps: 100000 # ends an episode that the environment never would
video: false
variants: {} # NAME: a patch of env, which is evaluated too, as eval/NAME/return
score: eval/return # picks best/ and scores the job: an eval/ metric, eval/estimate, or a holdout/ loss
# For eval/estimate:
gamma: 0.99
updates: null # of each fit; null: by the horizon
