"""One instance of an environment with its episode in progress, and stepping several of them as a batch."""

import logging
import math
import reprlib
import struct
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from border_hydra.config.run import EnvConfig
from border_hydra.envs.build import exit_error, make_env
from border_hydra.envs.copies.generators import OwnGenerators
from border_hydra.envs.goals import GoalStep, GoalTask
from border_hydra.envs.masks import InnerMaskCheck, MaskReader
from border_hydra.envs.precision import PrecisionCheck, at_risk
from border_hydra.envs.registry import is_known
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.actions import all_finite
from border_hydra.envs.wrapper_state import WrapperState, layers
from border_hydra.envs.wrappers import LIFE_LOST, FlagLostLives, KeepScore, StepResult
from border_hydra.errors import InputError, NonFiniteError, did_you_mean, machine_cause

log = logging.getLogger("border_hydra")

LARGEST_REWARD = float(np.finfo(np.float32).max)
_pack_outcome = struct.Struct("<d?").pack
_alive: Counter[str | None] = Counter()  # instances in this process, by id


class Instance:
    """Wraps one environment, and keeps the counters and the summary of its episode."""

    obs: np.ndarray  # the latest observation, encoded
    mask: np.ndarray | None = None  # the valid actions there, if the run has masks
    checksum: int  # of every observation and reward since the reset
    episode: dict[str, float] | None  # the summary, once the episode has ended

    def __init__(
        self,
        config: EnvConfig,
        spaces: Spaces,
        *,
        training: bool,
        render: bool = False,
        step_limit: float = math.inf,
        seed: int = 0,
        goals: bool = False,
    ) -> None:
        """`seed` is for what the constructor draws. With `goals`, steps tell what relabelling needs."""
        self._config, self._spaces, self._step_limit = config, spaces, step_limit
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
        self._step_env = self._step_with_own_generators if self._generators else self.env.step
        self.wrappers = WrapperState(self.env)
        self._score = next((layer for layer in layers(self.env) if isinstance(layer, KeepScore)), None)
        self._has_lives = any(isinstance(layer, FlagLostLives) for layer in layers(self.env))
        self._missing_keys: set[str] = set()
        self._read_mask = MaskReader(self.env, spaces)
        self._mask_check = InnerMaskCheck.beneath(self.env) if spaces.masks else None
        self._precision: PrecisionCheck | None = None
        self.goals: GoalTask | None = None
        try:
            self.goals = GoalTask(self.env, config.id) if goals else None
        except BaseException:
            self.close()
            raise

    def reset(self, seed: int, check_precision: bool = False) -> None:
        """Begin an episode. With `check_precision`, the next steps are checked against float32's."""
        self.seed, self.wrappers_at_reset = seed, self.wrappers.capture()
        self.length, self._return, self.episode = 0, 0.0, None
        self._succeeded: float | None = None  # at any step so far
        if self._generators:
            self._generators.seed(seed)
            self.env.unwrapped.action_space.seed(seed)  # which `sample()` draws from
            self.env.action_space.seed(seed)
        try:
            with self._generators or nullcontext():
                obs, info = self.env.reset(seed=seed)
        except SystemExit as stop:
            raise exit_error(self._config, stop) from stop
        self.obs = self._spaces.encode_obs(obs)
        if not all_finite(self.obs):
            self.check_obs(self.obs)
        self.checksum = crc32(self.obs.data)
        if self._spaces.masks:
            self.read_mask(info)
        if self.goals:
            self.goals.begin(obs)
        if check_precision and (leaves := at_risk(self._spaces.leaves, obs)):
            self._precision = PrecisionCheck(leaves, str(self._config.id))

    def step(self, action: Any) -> StepResult:
        """Take one action of the environment's own space. `step_all` calls this, and does the rest."""
        try:
            obs, reward, terminated, truncated, info = self._step_env(action)
        except SystemExit as stop:
            raise exit_error(self._config, stop) from stop
        self.length += 1
        reward = float(reward) if isinstance(reward, float) else as_reward(reward, self._config)
        if not -LARGEST_REWARD <= reward <= LARGEST_REWARD:
            raise self._non_finite(f"the reward {reward}")
        self._return += reward
        if self._precision and not self._precision.add(obs):
            self._precision = None
        if info and (success := _success(info)) is not None:
            self._succeeded = max(success, self._succeeded or 0.0)
        truncated = truncated or self.length >= self._step_limit
        if terminated or truncated:
            self.episode = self._summary(info)
        elif self._has_lives:
            terminated = info.get(LIFE_LOST, False)
        return obs, reward, bool(terminated), bool(truncated), info

    def read_mask(self, info: dict[str, Any], terminated: bool = False, truncated: bool = False) -> None:
        self.mask = self._spaces.allowed(self._read_mask(self.obs, info, terminated, truncated))

    def check_obs(self, obs: np.ndarray) -> None:
        for index in np.flatnonzero(~np.isfinite(obs)):
            raise self._non_finite(f"an observation with {obs[index]} at index {index}")

    def stop_checking_precision(self) -> None:
        self._precision = None

    def close(self) -> None:
        _alive[self._config.id] -= 1
        if self.goals:
            self.goals.close()
        if self._mask_check:
            self._mask_check.remove()
        self.env.close()

    def _step_with_own_generators(self, action: Any) -> StepResult:
        with self._generators or nullcontext():
            return self.env.step(action)

    def _non_finite(self, what: str) -> NonFiniteError:
        when = f"step {self.length}" if self.length else "the reset"
        return NonFiniteError(
            f"{self._config.id} returned {what} at {when} of the episode with seed {self.seed}."
        )

    def _summary(self, info: dict[str, Any]) -> dict[str, float]:
        summary = {}
        for key in self._config.info_keys:
            if (value := _number(info.get(key))) is not None:
                summary[key] = value
            elif key not in self._missing_keys:
                self._missing_keys.add(key)
                hint = "" if key in info else did_you_mean(key, map(str, info))
                log.info(f"env.info_keys: an episode's last info has no finite number at {key!r}.{hint}")
        if (success := _success(info)) is not None:
            summary["is_success"] = success
        if self._succeeded is not None:
            summary["success_once"] = self._succeeded
        score = self._return if self._score is None else self._score.true_score
        return {**summary, "return": score, "length": float(self.length)}


class Outcome(NamedTuple):
    """What some instances answered to their actions, with a row for each. See `Steps` for the fields."""

    next_obs: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    next_mask: np.ndarray | None
    episodes: dict[int, dict[str, float]]
    goals: list[GoalStep]


def step_all(instances: Sequence[Instance], actions: np.ndarray, spaces: Spaces) -> Outcome:
    """Take one encoded action in each instance. The caller resets those whose episodes have ended."""
    results = list(map(Instance.step, instances, spaces.actions.decode_each(actions)))
    observations, rewards, terminated, truncated, _ = zip(*results, strict=True)
    next_obs = spaces.encode_each(observations)
    if not all_finite(next_obs):
        for instance, row in zip(instances, next_obs, strict=True):
            instance.check_obs(row)

    episodes = {}
    for row, (instance, obs, packed) in enumerate(
        zip(instances, next_obs, map(_pack_outcome, rewards, terminated), strict=True)
    ):
        instance.obs, instance.checksum = obs, crc32(packed, crc32(obs, instance.checksum))
        if instance.episode:
            episodes[row] = instance.episode

    goals = []
    if spaces.masks or instances[0].goals:
        for instance, (obs, reward, ended, cut, info) in zip(instances, results, strict=True):
            if spaces.masks:
                instance.read_mask(info, ended, cut)
            if instance.goals:
                goals.append(instance.goals.follow(obs, reward, ended, info))
    arrays = np.array(rewards), np.array(terminated), np.array(truncated)
    return Outcome(next_obs, *arrays, masks_of(instances), episodes, goals)


def masks_of(instances: Sequence[Instance]) -> np.ndarray | None:
    return None if instances[0].mask is None else np.array([instance.mask for instance in instances])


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


def _success(info: dict[str, Any]) -> float | None:
    value = info.get("is_success", info.get("success"))  # the mazes and the Adroit tasks use the second
    return None if value is None else _number(value)


def _number(value: Any) -> float | None:
    try:
        number = float(np.asarray(value).item())
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None
