kind: mlp
units: [256, 256]
activation: relu # relu, tanh, elu, gelu or silu
layer_norm: false
dropout: null # a rate, after each hidden linear layer
batch_renorm: false # before each linear layer
renorm_warmup: 100000 # batches for which that is plain batch norm
activation_out: none # none, relu, tanh or sigmoid
memory: none # none, gru or lstm; for agent=ppo, dqn, sac or td3
memory_size: 64
_target_: null # a class of your own, built as cls(in_dim, out_dim, **kwargs)
kwargs: {}
