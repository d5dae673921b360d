# A Ray cluster that is already running. Its nodes must all see the sweep folder.
defaults:
  - ray

ray:
  init:
    address: auto
