# Every key of a run. A primary config of your own lists this file in its defaults.
# Later entries win. The agent comes after the parts, because it brings a rate and a budget that suit it.
defaults:
  - _self_
  - env: default
  - dataset: default
  - optimizer: adamw
  - network: auto
  - actor: null # chosen by the agents that have one
  - critic: null
  - buffer: uniform
  - trainer: default
  - evaluation: default
  - logger: wandb
  - agent: dqn
  - experiment: null
  - search: null
  - debug: null

name: null # what reports call this method; null: its agent
seed: 0
n_seeds: 1 # above 1: seeds `seed`, `seed` + 1, ... as one pack
device: auto # auto, cpu, cuda or cuda:N
threads: 1
cudnn_tf32: false # true lets a GPU's convolutions round to TF32
compile: auto # auto, true or false
rescale: true # networks see actions scaled to their bounds
action_masks: true # heed the environment's, if it has any; offline, take only actions that the data holds

checkpoint:
  minutes: 10.0 # null: no timer
  keep: 2
  buffer: true # false leaves the replay buffer out; a resume is then not exact

init:
  run: null # a run folder whose weights to start from
  weights: last

schedules: {} # KEY: {to or start: VALUE, kind: linear, over: 1.0}, as in schedules.agent.gamma.to=0.999
callbacks: {} # NAME: {_target_: my_module.MyCallback, and its keyword arguments}
lightning: {} # arguments of pl.Trainer
vars: {} # values of your own, for interpolation

hydra:
  # The microseconds keep apart runs that begin in the same second. `border-hydra` puts a label there.
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S_%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S_%f}
