# Three convolutions and two linear layers, for stacks of 84x84 frames.
kind: atari_cnn
units: [512] # for the head that IQN puts after it
