"""Inferring the spaces from data files that come with no environment."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from border_hydra.config.run import AgentConfig, DatasetConfig
from border_hydra.datasets.inferred_actions import ActionValues
from border_hydra.datasets.tables.categories import labels_of
from border_hydra.datasets.tables.columns import Column
from border_hydra.datasets.tables.step_columns import TableSource, open_step_columns
from border_hydra.datasets.tables.text import Text
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.labels import Labels, has_labels


def infer_spaces(
    sources: Sequence[TableSource], config: DatasetConfig, agent: AgentConfig, compact: bool
) -> Spaces:
    """Infer unbounded observations, and actions of a kind that the agent takes if the data allows it.

    With `compact`, action ids that lie far apart become labels, so that the networks have no output for a
    gap.
    """
    names: tuple[str, ...] = ()
    observation, actions = None, ActionValues()
    for source in sources:
        with open_step_columns(source, config, agent.clones) as columns:
            if observation is None:
                observation, names = _observation_space(columns["obs"], None), columns.obs_names
            elif has_labels(observation):
                observation = _observation_space(columns["obs"], observation)
            if "next_obs" in columns and has_labels(observation):
                observation = _observation_space(columns["next_obs"], observation)
            actions.add(columns)
    assert observation is not None
    if len(names) == 1 and isinstance(observation, gym.spaces.Dict):  # one column, which has keys of its own
        names = ()
    action = actions.space(config.actions, agent.actions, compact)
    return Spaces(observation, action, columns=names, action_columns=actions.names)


def _observation_space(column: Column, known: Any) -> gym.Space:
    """Infer an unbounded space for a column, or add the column's categories to the `known` space."""
    parts = column.parts()
    if isinstance(known, gym.spaces.Dict):
        return gym.spaces.Dict(
            {k: _observation_space(parts[k], own) if k in parts else own for k, own in known.items()}
        )
    if isinstance(column.values, Text) and (known is None or isinstance(known, Labels)):
        return labels_of(column, known)
    if known is not None:
        return known
    if column.listed:
        leaves = [leaf.values for leaf in column.leaves()]
        if not any(isinstance(each, Text) or math.prod(each.shape[1:]) > 1 for each in leaves):
            return _unbounded((len(leaves),))
        return gym.spaces.Dict({key: _listed_space(part) for key, part in sorted(parts.items())})
    if parts:
        return gym.spaces.Dict({key: _observation_space(part, None) for key, part in sorted(parts.items())})
    shape = next(column.leaves()).values.shape[1:] or (1,)
    return gym.spaces.Box(0, 255, shape, np.uint8) if column.values.dtype == np.uint8 else _unbounded(shape)


def _listed_space(part: Column) -> gym.Space:
    plain = not (part.parts() or isinstance(part.values, Text) or len(part.values.shape) > 2)
    return _unbounded(part.values.shape[1:]) if plain else _observation_space(part, None)


def _unbounded(shape: tuple[int, ...]) -> gym.spaces.Box:
    return gym.spaces.Box(-np.inf, np.inf, shape, np.float32)
