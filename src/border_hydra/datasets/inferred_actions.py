"""Inferring an action space from data, and above all whether whole numbers are choices or amounts."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import cast

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from border_hydra.datasets.tables.categories import labels_of
from border_hydra.datasets.tables.columns import Column
from border_hydra.datasets.tables.step_columns import StepColumns
from border_hydra.datasets.tables.text import Text, natural_key
from border_hydra.envs.spaces.labels import Labels
from border_hydra.errors import InputError

log = logging.getLogger("border_hydra")

_FEW_IDS = 100
_SAMPLE_ROWS, _MOST_INPUTS = 4096, 64
_EXPLAINED = 0.5  # of their variance. The observations can explain so much of amounts, but not of ids


class _Array:
    """What one array of the action has held so far, in all sources."""

    def __init__(self, column: Column) -> None:
        self.column, self.shape = column, column.values.shape[1:]
        self.labels: Labels | None = None
        self.floats = column.values.dtype.kind == "f"
        self.extremes: list[np.ndarray] = []
        self.ids: list[set[int]] | None = [set() for _ in range(math.prod(self.shape))]  # None: not all whole
        self.one_hot = self.in_order = True

    def add(self, column: Column, columns: StepColumns) -> None:
        if isinstance(self.column.values, Text):
            self.labels = labels_of(column, self.labels) if isinstance(column.values, Text) else self.labels
            return
        if math.prod(column.values.shape[1:]) != math.prod(self.shape):
            raise column.error("has another shape than the actions before it. Save all actions alike.")
        values = column.numbers().reshape(len(column), -1)
        self.extremes += [values.min(axis=0), values.max(axis=0)]
        if self.ids is None or (values % 1).any():
            self.ids = None
            return
        for ids, own in zip(self.ids, values.T, strict=True):
            ids.update(map(int, np.unique(own)))
        self.one_hot &= bool(((values == 0) | (values == 1)).all())
        self.in_order &= self.most_ids <= _FEW_IDS or _follows_the_observations(values, columns["obs"])

    @property
    def most_ids(self) -> int:
        return max(map(len, self.ids or ()), default=0)

    def is_choice(self, told: str | None) -> bool:
        if self.labels or told == "as_written":
            return bool(self.labels) or not (self.floats or math.prod(self.shape) > 1)
        if told == "choices" and self.ids is None:
            raise self.column.error("has fractions, so it is no choice. Remove dataset.actions=choices.")
        if told or self.ids is None:
            return told == "choices"
        if self.most_ids <= _FEW_IDS:  # as floats, only numbers that count the options look like ids
            return not self.floats or all(
                max(ids) - min(ids) < len(ids) and abs(min(ids)) <= 1 for ids in self.ids
            )
        if not (self.floats or self.in_order):
            raise self.column.error(
                f"holds {self.most_ids:,} different whole numbers, which may be ids or amounts. Set "
                "dataset.actions=choices or dataset.actions=amounts."
            )
        return False

    def amounts(self) -> Box:
        low, high = (
            np.float32(end(self.extremes, axis=0)).reshape(self.shape or (1,)) for end in (np.min, np.max)
        )
        return Box(low, high)

    def choices(self, compact: bool) -> list[Discrete]:
        """Return a space for each entry."""
        return [self.labels] if self.labels else [_choice(sorted(ids), compact) for ids in self.ids or ()]


class ActionValues:
    """Gathers the action columns of several sources, and infers one space."""

    def __init__(self) -> None:
        self._arrays: dict[tuple[str, ...], _Array] = {}
        self._listed = False
        self.names: tuple[str, ...] = ()  # of the first source's columns
        self._one_hot = True

    def add(self, columns: StepColumns) -> None:
        column = columns["action"]
        found = dict(_by_path(column))
        if not self._arrays:
            self._arrays, self._listed = (
                {path: _Array(leaf) for path, leaf in found.items()},
                bool(column.listed),
            )
            self.names = tuple(leaf.name for leaf in found.values())
        if len(found) != len(self._arrays) or not (self._listed or found.keys() == self._arrays.keys()):
            raise column.error("has other parts than the actions before it. Save all actions alike.")
        for (path, array), leaf in zip(self._arrays.items(), found.values(), strict=True):
            array.add(found.get(path, leaf), columns)
        self._one_hot = self._one_hot and all(
            each.one_hot and each.ids and not each.labels for each in self._arrays.values()
        )
        if self._one_hot:
            sums = sum(leaf.numbers().reshape(len(leaf), -1).sum(axis=1) for leaf in found.values())
            self._one_hot = (
                bool(np.all(sums == 1)) and sum(len(each.ids or ()) for each in self._arrays.values()) > 1
            )

    def space(self, told: str | None, takes: Sequence[str], compact: bool) -> gym.Space:
        """Return the space. `told` is `dataset.actions`, and `takes` lists the agent's kinds of action."""
        arrays = list(self._arrays.values())
        first, grouped = arrays[0], next(iter(self._arrays)) != () and not self._listed
        if self._one_hot and told is None:
            raise InputError(
                f"{first.column.where}: the actions look one-hot. Save each one's id, as "
                "actions.argmax(axis=1) gives it, or set dataset.actions=amounts."
            )
        has_text = any(each.labels for each in arrays)
        if told is None and not {"discrete", "multi_discrete"} & {*takes}:
            told = "amounts"
        elif told is None and "continuous" not in takes and all(each.ids for each in arrays):
            told = "choices"
        # Beside fractions, a column of whole numbers is an amount too, as a gripper's is.
        if (
            self._listed
            and not has_text
            and (told == "as_written" or (told is None and not all(e.ids for e in arrays)))
        ):
            told = "amounts"
        choices = {path: each.is_choice(told) for path, each in self._arrays.items()}
        if self._listed and not has_text and not all(choices.values()):
            choices = dict.fromkeys(choices, False)
        for path, each in self._arrays.items():
            if each.ids and not each.labels and told is None:
                kind = "choices" if choices[path] else "amounts"
                log.info(f"The whole numbers in '{each.column.name}' are read as dataset.actions={kind}.")
        compact = compact and not (grouped and told == "as_written")
        parts = {
            p: _joined(a.choices(compact), a.shape) if choices[p] else a.amounts()
            for p, a in self._arrays.items()
        }
        if not self._listed or has_text or any(isinstance(part, Labels) for part in parts.values()):
            return _nested(parts)
        if all(choices.values()):
            return _joined([entry for each in arrays for entry in each.choices(False)], (-1,))
        low, high = (
            np.concatenate([getattr(box, end).ravel() for box in parts.values()]) for end in ("low", "high")
        )
        return Box(low, high)


def _by_path(column: Column, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Column]]:
    if not (parts := column.parts()):
        yield path, next(column.leaves())
    for key in parts if column.listed else sorted(parts, key=natural_key):
        yield from _by_path(parts[key], (*path, key))


def _nested(parts: dict[tuple[str, ...], gym.Space]) -> gym.Space:
    if () in parts:
        return parts[()]
    keys = dict.fromkeys(path[0] for path in parts)
    return Dict([(key, _nested({p[1:]: part for p, part in parts.items() if p[0] == key})) for key in keys])


def _choice(ids: list[int], compact: bool) -> Discrete:
    start = min(0, ids[0])
    count = ids[-1] - start + 1
    return Labels(ids) if compact and count > max(_FEW_IDS, len(ids)) else Discrete(count, start=start)


def _joined(entries: list[Discrete], shape: tuple[int, ...]) -> gym.Space:
    if len(entries) == 1:
        return entries[0]
    plain = [
        _choice([int(cast(int, label)) for label in each.labels], False) if isinstance(each, Labels) else each
        for each in entries
    ]
    return MultiDiscrete(
        np.reshape([e.n for e in plain], shape), start=np.reshape([e.start for e in plain], shape)
    )


def _follows_the_observations(actions: np.ndarray, obs: Column) -> bool:
    """Tell whether a linear function of the observations explains most of the actions' variance."""
    rows = slice(_SAMPLE_ROWS)
    leaves = [
        leaf.values
        for leaf in obs.leaves()
        if leaf.values.dtype.kind in "biuf" and len(leaf.values.shape) < 3
    ]
    actions = actions[rows].astype(np.float64)
    inputs = np.nan_to_num(np.column_stack([np.ones(len(actions)), *(each[rows] for each in leaves)]))
    inputs = inputs[:, : min(_MOST_INPUTS, len(actions) // 10)]
    inputs /= np.maximum(abs(inputs).max(axis=0), 1e-300)
    left = actions - inputs @ np.linalg.lstsq(inputs, actions)[0]
    return bool(left.var(axis=0).sum() < (1 - _EXPLAINED) * actions.var(axis=0).sum())
