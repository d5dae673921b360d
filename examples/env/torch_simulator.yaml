defaults:
  - default
  - _self_

_target_: torch_simulator.Pucks # it is given env.n_envs as num_envs
