kind: wandb
project: null
entity: null
name: null
group: null
tags: []
mode: auto # auto, online, offline or disabled; auto is online once you have logged in
log_model: false # true uploads the model as an artifact
tracking_uri: null
