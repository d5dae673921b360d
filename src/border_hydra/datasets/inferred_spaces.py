"""Inferring observation and action spaces from data files that come with no environment."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from border_hydra.config.run import ColumnsConfig
from border_hydra.datasets.formats.in_memory import InMemory
from border_hydra.datasets.tables.columns import Column
from border_hydra.datasets.tables.step_columns import open_step_columns
from border_hydra.datasets.tables.text import Text, natural_key
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.labels import Labels, has_labels

log = logging.getLogger("border_hydra")

_FEW_IDS = 100
_MOST_LABELS = 1_000  # each is an input or an output of the networks


def infer_spaces(sources: Sequence[Path | InMemory], config: ColumnsConfig, compact: bool) -> Spaces:
    """Infer the spaces. An action of one integer or text is discrete, and any other a Box of its range.

    A group of actions is a Dict, with each part inferred in that way.

    With `compact`, action ids that lie far apart become labels, so that the networks have no output for a
    gap.
    """
    names: tuple[str, ...] = ()
    observation, actions = None, _ActionSpaceBuilder()
    for source in sources:
        with open_step_columns(source, config) as columns:
            if observation is None:
                observation, names = _observation_space(columns["obs"], None), columns.obs_names
            elif has_labels(observation):
                observation = _observation_space(columns["obs"], observation)
            if "next_obs" in columns and has_labels(observation):
                observation = _observation_space(columns["next_obs"], observation)
            actions.add(columns["action"])
    assert observation is not None
    if len(names) == 1 and isinstance(observation, gym.spaces.Dict):  # one column, which has keys of its own
        names = ()
    return Spaces(observation, actions.space(str(sources[0]), compact), columns=names)


def _observation_space(column: Column, known: Any) -> gym.Space:
    """Infer an unbounded space for a column, or add the column's categories to the `known` space."""
    parts = column.parts()
    if isinstance(known, gym.spaces.Dict):
        return gym.spaces.Dict(
            {k: _observation_space(parts[k], own) if k in parts else own for k, own in known.items()}
        )
    if isinstance(column.values, Text) and (known is None or isinstance(known, Labels)):
        return _labels(column, known)
    if known is not None:
        return known
    if column.listed:
        if not any(isinstance(leaf.values, Text) for leaf in column.leaves()):
            return _unbounded((_width(column),))
        return gym.spaces.Dict({key: _listed_space(part) for key, part in sorted(parts.items())})
    if parts:
        return gym.spaces.Dict({key: _observation_space(part, None) for key, part in sorted(parts.items())})
    shape = next(column.leaves()).values.shape[1:] or (1,)
    return gym.spaces.Box(0, 255, shape, np.uint8) if column.values.dtype == np.uint8 else _unbounded(shape)


def _listed_space(part: Column) -> gym.Space:
    plain = not (part.parts() or isinstance(part.values, Text))
    return _unbounded(part.values.shape[1:]) if plain else _observation_space(part, None)


def _labels(column: Column, known: Labels | None) -> Labels:
    """Collect the categories of a text column, with any `known` ones, and warn of near duplicates."""
    if math.prod(column.values.shape[1:]) != 1:
        raise column.error("holds several texts in each row. Give each a column of its own.")
    labels = sorted({*column.values.labels, *map(str, known.labels if known else ())}, key=natural_key)
    if len(labels) > _MOST_LABELS:
        raise column.error(
            f"holds {len(labels):,} different texts, such as {labels[0]!r}, and {_MOST_LABELS:,} categories "
            "are the most. Group them, turn them into numbers, or leave the column out."
        )
    if known is None:
        log.info("Column '%s' is read as %d categories, such as %r.", column.name, len(labels), labels[0])
    seen: dict[str, str] = {}
    for label in labels:
        alike = seen.setdefault("".join(label.casefold().rstrip(".").split()), label)
        if alike != label and not (known and {alike, label} <= set(known.labels)):
            problem = f"holds both {alike!r} and {label!r}, which count as two. If they are one, spell it so."
            log.warning("%s", column.error(problem))
    return Labels(labels)


def _unbounded(shape: tuple[int, ...]) -> gym.spaces.Box:
    return gym.spaces.Box(-np.inf, np.inf, shape, np.float32)


def _width(column: Column) -> int:
    return sum(math.prod(leaf.values.shape[1:]) for leaf in column.leaves())


class _ActionSpaceBuilder:
    """Collects the action columns of several sources and infers one space. The first decides its kind."""

    def __init__(self) -> None:
        self._parts: dict[str, _ActionSpaceBuilder] = {}
        self._shape: tuple[int, ...] = ()
        self._labels: Labels | None = None
        self._ids: set[int] | None = None
        self._extremes: list[np.ndarray] = []
        self._integral = self._one_hot = True

    def add(self, column: Column) -> None:
        if self._parts or (column.parts() and not column.listed):
            self._add_group(column)
            return
        if column.listed and (texts := [leaf for leaf in column.leaves() if isinstance(leaf.values, Text)]):
            raise texts[0].error(
                "holds text, but an action of several columns is numbers. Join them into one."
            )
        if not self._shape:
            self._shape = (_width(column),) if column.listed else column.values.shape[1:] or (1,)
            if isinstance(column.values, Text):
                self._labels = _labels(column, None)
            elif self._shape == (1,) and column.values.dtype.kind != "f":
                self._ids = set()
        if self._labels is not None:
            if isinstance(column.values, Text):
                self._labels = _labels(column, self._labels)
        elif self._ids is not None:
            self._ids.update(int(each) for each in np.unique(column.scalars()))
        else:
            actions = column.actions(Spaces(_unbounded((1,)), _unbounded(self._shape)))
            self._extremes += [actions.min(axis=0), actions.max(axis=0)]
            self._integral = self._integral and bool((actions == np.rint(actions)).all())
            self._one_hot = self._one_hot and bool((np.count_nonzero(actions, 1) == 1).all())

    def _add_group(self, column: Column) -> None:
        parts = column.parts()
        if self._shape or (self._parts and parts.keys() != self._parts.keys()):
            raise column.error("has other parts than the actions before it. Save all actions alike.")
        for key, part in parts.items():
            if isinstance(part.values, Text):
                raise part.error("holds text, but a part of an action is numbers. Number its options from 0.")
            self._parts.setdefault(key, _ActionSpaceBuilder()).add(part)

    def space(self, where: str, compact: bool) -> gym.Space:
        if self._parts:  # a part has no labels, so its ids stay as far apart as they are
            parts = sorted(self._parts.items(), key=lambda each: natural_key(each[0]))
            return gym.spaces.Dict([(key, part.space(f"{where}, {key}", False)) for key, part in parts])
        if self._labels is not None:
            return self._labels
        if self._ids is not None:
            ids, start = sorted(self._ids), min(0, *self._ids)
            if len(ids) > _FEW_IDS:
                log.warning(
                    f"{where}: the actions are whole numbers, so they are taken for a choice among "
                    f"{len(ids):,}. If they are amounts, save them as floats, as in 12.0."
                )
            count = ids[-1] - start + 1
            sparse = compact and count > max(_FEW_IDS, len(ids))
            return Labels(ids) if sparse else gym.spaces.Discrete(count, start=start)
        shape, low, high = self._shape, np.min(self._extremes, axis=0), np.max(self._extremes, axis=0)
        if self._integral and high.max() - low.min() < _FEW_IDS and (shape == (1,) or self._one_hot):
            looks, fix = (
                ("like ids", "them as integers") if shape == (1,) else ("one-hot", "actions.argmax(axis=1)")
            )
            log.warning(
                f"{where}: actions that look {looks} are taken as continuous. For a choice, save {fix}."
            )
        return gym.spaces.Box(low.reshape(shape), high.reshape(shape))
