# cnn if the observation has an image, and mlp if not.
defaults:
  - mlp
  - _self_

kind: auto
image_features: 128
random_shift: 0
convolutions: null
conv_norm: false
