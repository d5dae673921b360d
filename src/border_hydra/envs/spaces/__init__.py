"""An environment's observations and actions, and their encoding as arrays."""

from border_hydra.envs.spaces.spaces import Spaces

__all__ = ["Spaces"]
