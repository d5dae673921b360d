"""Runs a sweep's jobs on Hydra's launchers and on the packed launcher."""
