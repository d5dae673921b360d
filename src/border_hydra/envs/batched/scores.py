"""The returns, lengths and successes of the episodes that a batched environment's copies are in."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from border_hydra.config.run import EnvConfig
from border_hydra.envs.batched.arrays import numbers_in
from border_hydra.envs.info_numbers import named_sums, no_number_error


class Scores:
    def __init__(self, count: int, config: EnvConfig, declared: Mapping[str, str]) -> None:
        """`declared` is `Spaces.info`."""
        self._count, self._info_keys, self._id, self._declared = count, config.info_keys, config.id, declared
        self.sums = np.zeros((count, len(declared)))
        self.returns, self.lengths = np.zeros(count), np.zeros(count)
        self.succeeded = np.full(count, np.nan)  # at any step so far; NaN until an info tells

    def add_declared(
        self, valid: np.ndarray | None, ended: np.ndarray, info: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        """Return the declared fields of a step, and add them to the sums. Call it before `add`."""
        fields, final = {}, info.get("final_info")
        for place, (name, key) in enumerate(self._declared.items()):
            in_final = isinstance(final, Mapping) and key in final
            numbers = self._numbers(info, ended, key) if in_final else numbers_in(info, key, self._count)
            numbers = np.full(self._count, np.nan) if numbers is None else numbers
            fields[name] = numbers if valid is None else np.where(valid, numbers, 0.0)
            if not np.isfinite(fields[name]).all():
                raise no_number_error(info, key, self._id)
            self.sums[:, place] += fields[name]
        return fields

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
        for row in rows.tolist() if self._declared else ():
            episodes[row] |= named_sums(self._declared, self.sums[row])
            self.sums[row] = 0
        self.returns[rows], self.lengths[rows], self.succeeded[rows] = 0, 0, np.nan
        return episodes

    def so_far(self, copy: int) -> dict[str, float]:
        summary = {"return": float(self.returns[copy]), "length": float(self.lengths[copy])}
        summary |= named_sums(self._declared, self.sums[copy])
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
