# @package _global_
agent:
  batch_size: 7
