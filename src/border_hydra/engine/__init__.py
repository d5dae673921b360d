"""Runs an agent's phases: eagerly or as one compiled graph, alone or in a pack."""

from border_hydra.engine.engine import Engine

__all__ = ["Engine"]
