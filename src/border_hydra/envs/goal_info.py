"""Keeps what `compute_reward` reads from a step's `info`, so that relabelling can pass it again."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from border_hydra.errors import InputError

SUCCESS_KEYS = ("is_success", "success")  # the mazes and the Adroit tasks use the second
Kept = dict[str, np.ndarray | None]  # None: the key was asked for, and the step's info did not have it
_READERS = "buffer=her: the task's compute_reward or compute_terminated"
_Dict: Any = dict  # mypy cannot put it after Mapping


class _Info(Mapping[str, Any], _Dict):
    """A mapping that passes for a `dict`, by which Stable-Baselines3's tasks tell one info from many."""

    def copy(self) -> dict[str, Any]:
        return {key: self[key] for key in self}


class WatchedInfo(_Info):
    """Wraps a step's info, and copies each value that is read into `read`."""

    def __init__(self, info: Mapping[str, Any]) -> None:
        self._info = info
        self.read: Kept = {}

    def __getitem__(self, key: str) -> Any:
        self.read[key] = None
        value = self._info[key]
        if key in SUCCESS_KEYS:
            raise InputError(
                f"{_READERS} reads info[{key!r}], which holds for the episode's own goal alone. "
                "Let it compare its two goals instead."
            )
        kept = np.array(value if isinstance(value, int | float | np.generic | np.ndarray) else None)
        if kept.dtype.kind not in "biuf":
            raise InputError(
                f"{_READERS} reads info[{key!r}], a {type(value).__name__}, which replay cannot keep. "
                "Make it a number or a numeric array."
            )
        self.read[key] = kept
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._info)

    def __len__(self) -> int:
        return len(self._info)


class KeptInfo(_Info):
    """Gives back what a `WatchedInfo` copied. Reading any other key is an error."""

    def __init__(self, kept: Kept) -> None:
        self._kept = kept

    def __getitem__(self, key: str) -> Any:
        if key not in self._kept:
            raise InputError(
                f"{_READERS} reads info[{key!r}] for some goals and not for others, so replay did not keep "
                "it. Let it read that key whatever the goal."
            )
        if (value := self._kept[key]) is None:
            raise KeyError(key)
        return value[()]

    def __iter__(self) -> Iterator[str]:
        return (key for key, value in self._kept.items() if value is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)
