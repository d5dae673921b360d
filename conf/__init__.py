"""The config groups, which Hydra finds as pkg://border_hydra.conf, and the resolver that they use."""

from omegaconf import OmegaConf


def _least(*values: object) -> float:
    """What is no number is left out here, and refused under its own key."""
    return min(value for value in values if isinstance(value, int | float))


OmegaConf.register_new_resolver("border_hydra.min", _least, replace=True)
