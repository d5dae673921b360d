"""Sweeps on Hydra's sweepers and launchers. Only the process that runs a job imports torch."""
