# Convolutions sized to each image, and then an MLP over their features and the rest of the observation.
defaults:
  - mlp
  - _self_

kind: cnn
image_features: 128 # per image
random_shift: 0 # pixels, at most, by which an update moves each image
convolutions: null # [[channels, kernel, stride], ...]; null: sized to each image
conv_norm: false # a layer norm over the channels after each convolution
