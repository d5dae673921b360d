"""The returns, lengths and successes of the episodes that a batched environment's copies are in."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from border_hydra.envs.batched.arrays import numbers_in


class Scores:
    def __init__(self, count: int, info_keys: Sequence[str]) -> None:
        self._count, self._info_keys = count, info_keys
        self.returns, self.lengths = np.zeros(count), np.zeros(count)
        self.succeeded = np.full(count, np.nan)  # at any step so far; NaN until an info tells

    def add(
        self, reward: np.ndarray, valid: np.ndarray | None, ended: np.ndarray, info: Mapping[str, Any]
    ) -> dict[int, dict[str, float]]:
        """Count a step of the valid rows, and return the summaries of the episodes that it `ended`."""
        self.returns += reward
        self.lengths += 1 if valid is None else valid
        success = self._numbers(info, ended, "is_success", "success") if info else None
        if success is not None:
            np.fmax(self.succeeded, success, self.succeeded, where=True if valid is None else valid)
        if not len(rows := np.flatnonzero(ended)):
            return {}
        episodes = {
            row: {"return": total, "length": length}
            for row, total, length in zip(
                rows.tolist(), self.returns[rows].tolist(), self.lengths[rows].tolist(), strict=True
            )
        }
        columns = {key: self._numbers(info, ended, key) for key in self._info_keys}
        columns |= {"is_success": success, "success_once": self.succeeded}
        for name, column in columns.items():
            if column is not None:
                for row in rows[np.isfinite(column[rows])].tolist():
                    episodes[row][name] = float(column[row])
        self.returns[rows], self.lengths[rows], self.succeeded[rows] = 0, 0, np.nan
        return episodes

    def so_far(self, copy: int) -> dict[str, float]:
        summary = {"return": float(self.returns[copy]), "length": float(self.lengths[copy])}
        return summary | ({} if math.isnan(once := self.succeeded[copy]) else {"success_once": float(once)})

    def _numbers(self, info: Mapping[str, Any], ended: np.ndarray, *keys: str) -> np.ndarray | None:
        """Read the first of these keys. In the same-step mode, an episode's last info is `final_info`."""

        def read(own: Mapping[str, Any]) -> np.ndarray | None:
            return next((numbers_in(own, key, self._count) for key in keys if key in own), None)

        if not isinstance(final := info.get("final_info"), Mapping):
            return read(info)
        last, running = read(final), read(info)
        if last is None and running is None:
            return None
        return np.where(ended, *(np.nan if each is None else each for each in (last, running)))
