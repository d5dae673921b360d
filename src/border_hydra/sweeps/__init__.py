"""Runs sweeps on Hydra's sweepers and launchers. Only a process that runs a job imports torch."""
