kind: adamw
lr: 1.0e-3
beta1: 0.9
beta2: 0.999
eps: 1.0e-8
weight_decay: 0.01
schedule: linear # constant, linear or cosine
schedule_opts: null # the rate falls to lr * final_lr_scale over this many opts; null: over the budget
final_lr_scale: 0.05
max_grad_norm: null
warmup_opts: 0 # the rate rises linearly over this many opts, and the schedule follows them
_target_: null # a torch.optim class in this one's place, built as cls(parameters, lr=lr, **kwargs)
kwargs: {}
