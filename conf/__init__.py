"""The config groups, which Hydra finds as pkg://border_hydra.conf."""
