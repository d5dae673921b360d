# Jobs that differ only in seed and scalars train together, as packs spread over the cores.
_target_: hydra_plugins.border_hydra_sweeps.packed_launcher.PackedLauncher
n_jobs: null         # processes; null: the cores divided by `threads`
max_pack_size: null  # null: as many as fit in memory
memory_gb: null      # null: what is available at the start
