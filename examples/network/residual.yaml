_target_: residual_mlp.ResidualMlp
kwargs:
  width: 64
  blocks: 2
