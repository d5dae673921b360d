# @package _global_
# The whole run in a form that a debugger can step through, with every opt's losses recorded.
trainer:
  record_agent_info_interval: 1
env:
  vector: sync
logger:
  kind: none
device: cpu
compile: false
