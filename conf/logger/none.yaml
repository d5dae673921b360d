# metrics.jsonl is written all the same.
kind: none
project: null
entity: null
name: null
group: null
tags: []
mode: auto
log_model: false
tracking_uri: null
