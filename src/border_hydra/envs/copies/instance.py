"""One instance of an environment, with what is needed to reset it repeatably and to read its steps."""

import logging
from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from border_hydra.config.run import EnvConfig
from border_hydra.envs.build import make_env
from border_hydra.envs.calls import Call
from border_hydra.envs.copies.generators import OwnGenerators
from border_hydra.envs.goals import GoalTask
from border_hydra.envs.info_numbers import as_number
from border_hydra.envs.masks import InnerMaskCheck, MaskReader
from border_hydra.envs.registry import is_known
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.wrapper_state import WrapperState, layers
from border_hydra.envs.wrappers import FlagLostLives, KeepScore, StepResult
from border_hydra.errors import InputError, did_you_mean, machine_cause

log = logging.getLogger("border_hydra")

_alive: Counter[str | None] = Counter()  # instances in this process, by id


class Instance:
    """`EnvBatch` steps instances, and counts their episodes' lengths and returns."""

    def __init__(
        self,
        config: EnvConfig,
        spaces: Spaces,
        *,
        training: bool,
        render: bool = False,
        seed: int = 0,
        goals: bool = False,
    ) -> None:
        """`seed` is for what the constructor draws. With `goals`, steps tell what relabelling needs."""
        self.config, self._spaces = config, spaces
        self._generators = None if is_known(config) else OwnGenerators(seed)
        try:
            with self._generators or nullcontext():
                self.env = make_env(config, training=training, render=render)
        except Exception as error:
            if not _alive[config.id] or config.exclusive or render or machine_cause(error):
                raise
            raise InputError(
                f"{config.id} cannot be built beside the {_alive[config.id]} that this run has already: "
                f"{str(error).rstrip('.')}. If only one may exist, set env.exclusive=true."
            ) from error
        _alive[config.id] += 1
        self.step = self._step_with_own_generators if self._generators else self.env.step
        self.wrappers = WrapperState(self.env)
        self._score = next((layer for layer in layers(self.env) if isinstance(layer, KeepScore)), None)
        self.has_lives = any(isinstance(layer, FlagLostLives) for layer in layers(self.env))
        self._missing_keys: set[str] = set()
        self._read_mask = MaskReader(self.env, spaces)
        self._mask_check = InnerMaskCheck.beneath(self.env) if spaces.masks else None
        self.goals: GoalTask | None = None
        try:
            self.goals = GoalTask(self.env, config.id) if goals else None
        except BaseException:
            self.close()
            raise

    def reset(self, seed: int) -> tuple[Any, dict[str, Any]]:
        self.seed, self.wrappers_at_reset = seed, self.wrappers.capture()
        self._succeeded: float | None = None  # at any step so far
        if self._generators:
            self._generators.seed(seed)
            self.env.unwrapped.action_space.seed(seed)  # which `sample()` draws from
            self.env.action_space.seed(seed)
        with self._generators or nullcontext():
            obs, info = self.env.reset(seed=seed)
        if self.goals:
            self.goals.begin(obs)
        return obs, _copied(info)

    def mask(
        self, obs: np.ndarray, info: dict[str, Any], terminated: bool = False, truncated: bool = False
    ) -> np.ndarray:
        """Return the valid actions at the encoded observation that the environment has just given."""
        with self._generators if self._generators and self._spaces.masks == "method" else nullcontext():
            return self._spaces.allowed(self._read_mask(obs, info, terminated, truncated))

    def call(self, call: Call) -> Any:
        with self._generators or nullcontext():
            return call.on(layers(self.env), self.config.id)

    def note_success(self, info: dict[str, Any]) -> None:
        if (success := success_in(info)) is not None:
            self._succeeded = max(success, self._succeeded or 0.0)

    def close(self) -> None:
        _alive[self.config.id] -= 1
        if self.goals:
            self.goals.close()
        if self._mask_check:
            self._mask_check.remove()
        self.env.close()

    def _step_with_own_generators(self, action: Any) -> StepResult:
        assert self._generators
        with self._generators:
            obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, _copied(info)

    def summary(self, info: dict[str, Any], total: float, length: int) -> dict[str, float]:
        """Describe the episode that has ended with this info and this sum of rewards."""
        summary = {}
        for key in self.config.info_keys:
            if (value := as_number(info.get(key))) is not None:
                summary[key] = value
            elif key not in self._missing_keys:
                self._missing_keys.add(key)
                hint = "" if key in info else did_you_mean(key, map(str, info))
                log.info(f"env.info_keys: an episode's last info has no finite number at {key!r}.{hint}")
        if (success := success_in(info)) is not None:
            summary["is_success"] = success
        if self._succeeded is not None:
            summary["success_once"] = self._succeeded
        score = total if self._score is None else self._score.true_score
        return {**summary, "return": score, "length": float(length)}


def _copied(info: Any) -> Any:
    """An info is read once all copies have stepped, and the user's instances may all fill the same one."""
    if type(info) is not dict:
        return info
    return {key: value.copy() if isinstance(value, np.ndarray) else value for key, value in info.items()}


def success_in(info: Mapping[str, Any]) -> float | None:
    value = info.get("is_success", info.get("success"))  # the mazes and the Adroit tasks use the second
    return None if value is None else as_number(value)
