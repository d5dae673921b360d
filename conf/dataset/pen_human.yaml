# Fetch it first: minari download D4RL/pen/human-v2
defaults:
  - default
  - _self_

source: D4RL/pen/human-v2
