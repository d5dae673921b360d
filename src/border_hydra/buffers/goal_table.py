"""The columns that relabelling needs, row for row beside a `RingTable` or a dataset."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from border_hydra.buffers.spec import Arrays
from border_hydra.datasets.observations import Observations
from border_hydra.datasets.transitions import Transitions, row_slices
from border_hydra.envs.goal_info import Kept
from border_hydra.envs.goals import ACHIEVED, DESIRED, GoalQuery, GoalRewards, GoalStep
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError

_OPEN = -1  # in `left`: the row's episode is in progress
_UNREAD, _ABSENT, _PRESENT = range(3)  # what is known of a key of a row's info


class GoalTable:
    """Keeps each row's achieved goal and its place in its episode.

    The environment's copies take turns, so an episode's rows lie `n_envs` apart. A row's future is newer than
    the row, so all of it is here for as long as the row is.
    """

    def __init__(self, capacity: int, goal: gym.Space, n_envs: int) -> None:
        self._capacity, self._stride = capacity, n_envs
        self.achieved = np.zeros((capacity, *(goal.shape or ())), goal.dtype)
        self.rest = np.zeros(capacity, np.float32)  # of the reward, which is the same under every goal
        self.fatal = np.zeros(capacity, bool)  # terminal under every goal
        self._left = np.zeros(capacity, np.int32)  # how many rows of its episode follow each
        self.load_state_dict(None)

    def add(self, env: int, step: GoalStep, rest: float, fatal: bool, last: bool) -> None:
        serial, episode = self._added, self._episodes[env]
        assert not episode or episode[1] + self._stride == serial, "the environments must take turns"
        row = serial % self._capacity
        self.achieved[row], self.rest[row], self.fatal[row] = step.achieved, rest, fatal
        self._left[row] = _OPEN
        self._keep_info(row, step.info)
        self._added += 1
        self._episodes[env] = [episode[0] if episode else serial, serial]
        if last:
            self._close(env)

    def end_episodes(self) -> None:
        for env in range(self._stride):
            self._close(env)

    def steps_after(self, rows: np.ndarray) -> np.ndarray:
        """Return how many rows of its episode follow each row, so far."""
        left = self._left[rows]
        return np.where(left == _OPEN, (self._added - 1 - rows) % self._capacity // self._stride, left)

    def later(self, rows: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
        """Return the rows that come this many steps later in the same episodes."""
        return (rows + steps * self._stride) % self._capacity

    def infos(self, rows: np.ndarray) -> list[Kept] | None:
        """Return what was kept of the rows' infos, or None if the task has never read any."""
        if not self._known:
            return None
        infos: list[Kept] = [{} for _ in rows]
        for key, known in self._known.items():
            for info, row, state in zip(infos, rows.tolist(), known[rows].tolist(), strict=True):
                if state != _UNREAD:
                    info[key] = self._values[key][row, ...] if state == _PRESENT else None
        return infos

    def state_dict(self) -> dict[str, Any]:
        size, groups = min(self._added, self._capacity), self._groups()
        filled = {group: {n: column[:size] for n, column in own.items()} for group, own in groups.items()}
        return {"added": self._added, "episodes": [list(each) for each in self._episodes], **filled}

    def load_state_dict(self, state: dict[str, Any] | None) -> None:
        """Restore the table, or empty it if the state is None."""
        self._added = state["added"] if state else 0
        # Per environment, the serial numbers of the first and the latest row of the episode in progress.
        self._episodes: list[list[int]] = [[] for _ in range(self._stride)]
        self._known: Arrays = {}
        self._values: Arrays = {}
        if state is None:
            return
        self._episodes = [list(each) for each in state["episodes"]]
        for group, columns in self._groups().items():
            for name, saved in state[group].items():
                if name not in columns:
                    columns[name] = np.zeros((self._capacity, *saved.shape[1:]), saved.dtype)
                columns[name][: len(saved)] = saved

    def _groups(self) -> dict[str, Arrays]:
        columns = {"achieved": self.achieved, "rest": self.rest, "fatal": self.fatal, "left": self._left}
        return {"columns": columns, "known": self._known, "values": self._values}

    def _close(self, env: int) -> None:
        if self._episodes[env]:
            (first, last), self._episodes[env] = self._episodes[env], []
            serials = np.arange(last, max(first, self._added - self._capacity) - 1, -self._stride)
            self._left[serials % self._capacity] = np.arange(len(serials))

    def _keep_info(self, row: int, info: Kept) -> None:
        for known in self._known.values():
            known[row] = _UNREAD
        for key, value in info.items():
            if key not in self._known:
                self._known[key] = np.zeros(self._capacity, np.int8)
            self._known[key][row] = _ABSENT if value is None else _PRESENT
            if value is None:
                continue
            if key not in self._values:
                self._values[key] = np.zeros((self._capacity, *value.shape), value.dtype)
            column = self._values[key]
            if column.shape[1:] != value.shape:
                raise InputError(
                    f"buffer=her keeps info[{key!r}], whose shape changed from {column.shape[1:]} to "
                    f"{value.shape}. Give it one shape."
                )
            if not np.can_cast(value.dtype, column.dtype):  # a cost may be 0 at one step and 0.5 at the next
                column = self._values[key] = column.astype(np.promote_types(value.dtype, column.dtype))
            column[row] = value


class DatasetGoals:
    """Gives a dataset's rows what `GoalTable` keeps of collected ones, from their observations."""

    def __init__(
        self,
        data: Transitions,
        spaces: Spaces,
        reward_scale: float,
        goal_rewards: Callable[[GoalQuery], GoalRewards],
    ) -> None:
        self.achieved, desired = (
            _goals_in(data.next_obs, spaces, ACHIEVED),
            _goals_in(data.obs, spaces, DESIRED),
        )
        try:
            rewards, ended = goal_rewards(GoalQuery(self.achieved, desired, None))
        except InputError as error:
            raise InputError(
                "buffer=her cannot relabel the dataset, whose rows have no `info`, since the environment's "
                "compute_reward or compute_terminated reads that. Set dataset.source=null, or buffer=uniform."
            ) from error
        self.rest, self.fatal = data.reward - reward_scale * rewards, data.terminated & ~ended
        rows, ends = (
            np.arange(len(data)),
            np.append(np.flatnonzero(data.truncated | data.terminated), len(data) - 1),
        )
        self._left = ends[ends.searchsorted(rows)] - rows

    def steps_after(self, rows: np.ndarray) -> np.ndarray:
        return self._left[rows]

    def later(self, rows: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
        return rows + steps

    def infos(self, rows: np.ndarray) -> None:
        return None


def _goals_in(obs: Observations | np.ndarray, spaces: Spaces, key: str) -> np.ndarray:
    """Decode one of the goals from encoded observations."""
    leaf = next(leaf for leaf in spaces.leaves if leaf.path == (key,))
    goals = np.concatenate([obs[rows][:, leaf.columns] for rows in row_slices(obs)])
    if leaf.categories:
        start, count = leaf.categories
        goals = start + np.stack(
            [part.argmax(axis=1) for part in np.split(goals, count.cumsum()[:-1], axis=1)], 1
        )
    return goals.reshape(len(goals), *leaf.shape).astype(leaf.space.dtype)


def goal_bytes(capacity: int, spaces: Spaces) -> int:
    """Return a full table's memory, without what is kept of `info`."""
    goal = (leaf for leaf in spaces.leaves if leaf.path == (ACHIEVED,))
    achieved = sum(np.dtype(leaf.space.dtype).itemsize * math.prod(leaf.shape) for leaf in goal)
    return capacity * (achieved + 4 + 1 + 4)  # rest, fatal, left
