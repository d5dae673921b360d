"""Stepping several instances of an environment as one batch, in this process."""

import math
import reprlib
from collections.abc import Sequence
from operator import add
from typing import Any, NamedTuple

import numpy as np

from border_hydra.config.run import EnvConfig
from border_hydra.envs.build import exit_error
from border_hydra.envs.copies.checksums import Checksums
from border_hydra.envs.copies.instance import Instance
from border_hydra.envs.goals import GoalStep
from border_hydra.envs.info_numbers import declared_numbers, named_sums
from border_hydra.envs.precision import PrecisionCheck, at_risk
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.actions import all_finite
from border_hydra.envs.wrappers import LIFE_LOST
from border_hydra.errors import InputError, NonFiniteError

LARGEST_REWARD = float(np.finfo(np.float32).max)
_PLAIN_NUMBERS = {float, int, np.float64, np.float32}

Observed = tuple[np.ndarray, np.ndarray | None]  # encoded observations, and their masks if the run has any


class Outcome(NamedTuple):
    """What the instances answered to their actions, with a row for each. See `Steps` for the fields."""

    next_obs: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    next_mask: np.ndarray | None
    numbers: np.ndarray | None  # a column for each field of `Spaces.info`
    episodes: dict[int, dict[str, float]]
    goals: list[GoalStep]


class EnvBatch:
    """Only `env.step` is called for each copy. All else is done on whole columns, where the task allows."""

    def __init__(self, instances: Sequence[Instance], spaces: Spaces, step_limit: float = math.inf) -> None:
        self.instances, self._spaces, self._step_limit = instances, spaces, step_limit
        self._config, self._all = instances[0].config, range(len(instances))
        self._step_functions = [instance.step for instance in instances]
        # These are lists, since each call of NumPy would add a percent to the step of a single copy.
        self.lengths, self._returns = [0] * len(instances), [0.0] * len(instances)
        self._sums = np.zeros((len(instances), len(spaces.info)))
        self._never = np.zeros(len(instances), bool)
        self.checksums = Checksums(len(instances))
        self._precision: PrecisionCheck | None = None

    def reset(self, seeds: dict[int, int], check_precision: bool = False) -> Observed:
        """Reset the copies that have a seed. `check_precision` has the first one's next steps checked."""
        copies = list(seeds)
        try:
            observations, infos = zip(
                *(self.instances[c].reset(seed) for c, seed in seeds.items()), strict=True
            )
        except SystemExit as stop:
            raise exit_error(self._config, stop) from stop
        for copy in copies:
            self.lengths[copy], self._returns[copy] = 0, 0.0
        if self._spaces.info:
            self._sums[copies] = 0
        obs = self._encoded(observations, copies)
        for copy, row in zip(copies, obs, strict=True):
            self.checksums.restart(copy, row)
        if check_precision and (leaves := at_risk(self._spaces.leaves, observations[0])):
            self._precision = PrecisionCheck(leaves, str(self._config.id))
        return obs, self._masks(copies, obs, infos) if self._spaces.masks else None

    def step(self, actions: np.ndarray, only: list[int] | None = None) -> Outcome:
        """Take one encoded action in each copy, or in `only` some. The caller resets those that end."""
        copies = only or self._all
        functions = [self._step_functions[copy] for copy in only] if only else self._step_functions
        try:
            decoded = self._spaces.actions.decode_each(actions)
            results = [step(action) for step, action in zip(functions, decoded, strict=True)]
        except SystemExit as stop:
            raise exit_error(self._config, stop) from stop
        observations, rewards, terminations, truncations, infos = zip(*results, strict=True)

        reward = self._count(rewards, only)
        next_obs = self._encoded(observations, copies)
        if self._precision and not self._precision.add(observations[0]):
            self._precision = None
        masks = (
            self._masks(copies, next_obs, infos, terminations, truncations) if self._spaces.masks else None
        )
        if any(infos):
            for copy, info in zip(copies, infos, strict=True):
                self.instances[copy].note_success(info or {})
        numbers = None
        if keys := self._spaces.info:
            numbers = np.array([declared_numbers(info, keys, self._config.id) for info in infos])
            self._sums[only or slice(None)] += numbers

        terminated = truncated = self._never[: len(copies)] if only else self._never
        episodes = {}
        if any(terminations) or any(truncations) or self._step_limit < math.inf:
            terminated, truncated = (
                np.fromiter(map(bool, each), bool) for each in (terminations, truncations)
            )
            if self._step_limit < math.inf:
                truncated |= [self.lengths[copy] >= self._step_limit for copy in copies]
            for row in np.flatnonzero(terminated | truncated).tolist():
                copy = copies[row]
                episodes[row] = self.instances[copy].summary(
                    infos[row], self._returns[copy], self.lengths[copy]
                )
                if keys:
                    episodes[row] |= named_sums(keys, self._sums[copy])
        if self.instances[0].has_lives:
            terminated = terminated | [info.get(LIFE_LOST, False) for info in infos]
        self.checksums.add(copies, next_obs, reward, terminated)

        goals = []
        for row, copy in enumerate(copies if self.instances[0].goals else ()):
            task = self.instances[copy].goals
            assert task
            goals.append(
                task.follow(observations[row], float(reward[row]), bool(terminated[row]), infos[row])
            )
        return Outcome(next_obs, reward, terminated, truncated, masks, numbers, episodes, goals)

    def _encoded(self, observations: Sequence[Any], copies: Sequence[int]) -> np.ndarray:
        obs = self._spaces.encode_each(observations)
        if not all_finite(obs):
            row, index = np.argwhere(~np.isfinite(obs))[0]
            raise self._non_finite(f"an observation with {obs[row, index]} at index {index}", copies[row])
        return obs

    def _count(self, rewards: Sequence[Any], only: list[int] | None) -> np.ndarray:
        """Add a step and its reward to each episode, and return the rewards if all are finite."""
        if set(map(type, rewards)) <= _PLAIN_NUMBERS:
            numbers = list(map(float, rewards))
        else:
            numbers = [as_reward(reward, self._config) for reward in rewards]
        if only:
            for copy, number in zip(only, numbers, strict=True):
                self.lengths[copy] += 1
                self._returns[copy] += number
        else:
            self.lengths = [length + 1 for length in self.lengths]
            self._returns = list(map(add, self._returns, numbers))
        if not sum(map(abs, numbers)) <= LARGEST_REWARD:
            for copy, number in zip(only or self._all, numbers, strict=True):
                if not abs(number) <= LARGEST_REWARD:
                    raise self._non_finite(f"the reward {number}", copy)
        return np.array(numbers)

    def _masks(self, copies: Sequence[int], *columns: Any) -> np.ndarray:
        """`columns` hold the arguments of each copy's `Instance.mask`."""
        return np.array(
            [self.instances[copy].mask(*own) for copy, *own in zip(copies, *columns, strict=True)]
        )

    def _non_finite(self, what: str, copy: int) -> NonFiniteError:
        when, seed = (
            f"step {self.lengths[copy]}" if self.lengths[copy] else "the reset",
            self.instances[copy].seed,
        )
        return NonFiniteError(f"{self._config.id} returned {what} at {when} of the episode with seed {seed}.")


def as_reward(reward: Any, config: EnvConfig) -> float:
    try:
        return float(
            np.asarray(reward, np.float64).item() if isinstance(reward, np.ndarray | list) else reward
        )
    except (TypeError, ValueError):
        raise InputError(
            f"{config.id} returned the reward {reprlib.repr(reward)}, but a reward is one number. For "
            "several objectives, return their weighted sum, there or in a wrapper."
        ) from None
