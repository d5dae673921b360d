"""One environment, stepped in encoded arrays, with the record that brings its episode back."""

import logging
import math
import reprlib
import struct
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from border_hydra.config.run import EnvConfig
from border_hydra.envs import wrapper_statistics
from border_hydra.envs.build import exited, make_env
from border_hydra.envs.copies.generators import OwnGenerators, SharedGenerators
from border_hydra.envs.goal_info import Kept
from border_hydra.envs.goals import GoalStep, GoalTask, Verdicts
from border_hydra.envs.masks import InnerMaskCheck, MaskReader
from border_hydra.envs.precision import PrecisionCheck, at_risk
from border_hydra.envs.registry import is_known
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.actions import FEW
from border_hydra.envs.wrapper_state import WrapperState, layers
from border_hydra.envs.wrappers import LIFE_LOST, FlagLostLives, KeepScore
from border_hydra.errors import InputError, NonFiniteError, did_you_mean, machine_cause

log = logging.getLogger("border_hydra")

LARGEST_REWARD = float(np.finfo(np.float32).max)
_pack_outcome = struct.Struct("<d?").pack
_alive: Counter[str | None] = Counter()  # instances in this process, by id


class Step(NamedTuple):
    next_obs: np.ndarray
    reward: float
    terminated: bool  # also at a lost life, where the game goes on
    truncated: bool
    episode: dict[str, float] | None  # set when a reset is due
    next_mask: np.ndarray | None
    goal: GoalStep | None


class Runner:
    """Simulators cannot be pickled, so an episode is kept as its seed and actions, and replayed."""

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
        """`seed` is for what the constructor draws from the global generators.

        With `goals`, each step also tells what is needed to give it another goal.
        """
        self._generators = SharedGenerators() if is_known(config) else OwnGenerators(seed)
        try:
            with self._generators:
                self.env = make_env(config, training=training, render=render)
        except Exception as error:
            if not _alive[config.id] or config.exclusive or render or machine_cause(error):
                raise
            raise InputError(
                f"{config.id} cannot be built beside the {_alive[config.id]} that this run has already: "
                f"{str(error).rstrip('.')}. If only one may exist, set env.exclusive=true."
            ) from error
        _alive[config.id] += 1
        self.wrappers = WrapperState(self.env)
        self._config, self._spaces, self._step_limit = config, spaces, step_limit
        self._action_dtype = np.dtype(spaces.actions.dtype)
        self._score = next((layer for layer in layers(self.env) if isinstance(layer, KeepScore)), None)
        self._has_lives = any(isinstance(layer, FlagLostLives) for layer in layers(self.env))
        self._warned: set[str] = set()
        self._read_mask = MaskReader(self.env, spaces) if spaces.masks else None
        self._mask: np.ndarray | None = None
        self._mask_check = InnerMaskCheck.beneath(self.env) if spaces.masks else None
        self._precision: PrecisionCheck | None = None
        self._first_reset = training
        self.goals: GoalTask | None = None
        if goals:
            try:
                self.goals = GoalTask(self.env, config.id)
            except BaseException:
                self.close()
                raise

    def reset(self, seed: int) -> np.ndarray:
        self._seed, self._wrappers_at_reset = seed, self.wrappers.capture()
        self._actions = bytearray()
        self._length, self._return = 0, 0.0
        self._succeeded: float | None = None  # at any step so far
        # A space has a generator of its own, which environments and wrappers draw on through `sample()`.
        self.env.action_space.seed(seed)
        if self.env.unwrapped.action_space is not self.env.action_space:
            self.env.unwrapped.action_space.seed(seed)
        self._generators.seed(seed)
        try:
            with self._generators:
                first = self.env.reset(seed=seed)
                obs = self._encode(first[0])
                if self._read_mask:
                    self._mask = self._spaces.allowed(self._read_mask(obs, first[1]))
        except SystemExit as stop:
            raise exited(self._config, stop) from stop
        if self.goals:
            self.goals.begin(first[0])
        if self._first_reset and (leaves := at_risk(self._spaces.leaves, first[0])):
            self._precision = PrecisionCheck(leaves, str(self._config.id))
        self._first_reset = False
        self._checksum = zlib.crc32(obs.data)
        return obs

    def step(self, action: np.ndarray) -> Step:
        action = np.asarray(action, self._action_dtype)
        self._actions += action.tobytes()
        self._length += 1
        try:
            with self._generators:
                raw, reward, terminated, truncated, info = self.env.step(self._spaces.actions.decode(action))
                obs = self._encode(raw)
                if self._read_mask:
                    self._mask = self._spaces.allowed(self._read_mask(obs, info, terminated, truncated))
        except SystemExit as stop:
            raise exited(self._config, stop) from stop
        if type(reward) is not float:
            reward = as_reward(reward, self._config)
        if self._precision and not self._precision.add(raw):
            self._precision = None
        if info and (success := _success(info)) is not None:
            self._succeeded = max(success, self._succeeded or 0.0)
        if not abs(reward) <= LARGEST_REWARD:
            raise self._non_finite(f"the reward {reward}")
        self._return += reward
        truncated = bool(truncated) or self._length >= self._step_limit
        episode = self._summary(info) if terminated or truncated else None
        terminated = bool(terminated or (self._has_lives and info.get(LIFE_LOST)))
        self._checksum = zlib.crc32(_pack_outcome(reward, terminated), zlib.crc32(obs.data, self._checksum))
        goal = self.goals.follow(raw, reward, terminated, info) if self.goals else None
        return Step(obs, reward, terminated, truncated, episode, self._mask, goal)

    def judge(self, achieved: np.ndarray, goals: np.ndarray, infos: Sequence[Kept] | None) -> Verdicts:
        assert self.goals
        return self.goals.judge(achieved, goals, infos)

    @property
    def checksum(self) -> int:
        """Of every observation and reward since the reset."""
        return self._checksum

    def mask(self) -> np.ndarray | None:
        """Which options the next action may have, if the run heeds masks."""
        return self._mask

    def statistics(self) -> wrapper_statistics.Statistics:
        return wrapper_statistics.read(self.env)

    def use_statistics(self, statistics: wrapper_statistics.Statistics, frozen: bool) -> None:
        wrapper_statistics.install(self.env, statistics, frozen)

    def state_dict(self) -> dict[str, Any]:
        actions = np.frombuffer(bytes(self._actions), self._action_dtype)
        return {
            "seed": self._seed,
            "wrappers": self._wrappers_at_reset,
            "actions": actions.reshape(-1, *self._spaces.actions.shape),
            "checksum": self._checksum,
        }

    def load_state_dict(self, state: dict[str, Any]) -> np.ndarray | None:
        """The observation reached, or None if the replay went another way and a reset is due."""
        self.wrappers.restore(state["wrappers"])
        self._precision = None
        obs = self.reset(state["seed"])
        for action in np.array(state["actions"]):
            step = self.step(action)
            if step.episode is not None:
                return None
            obs = step.next_obs
        return obs if state["checksum"] in (self._checksum, None) else None  # None: it is not known

    def close(self) -> None:
        _alive[self._config.id] -= 1
        if self.goals:
            self.goals.close()
        if self._mask_check:
            self._mask_check.remove()
        self.env.close()

    def _encode(self, raw: Any) -> np.ndarray:
        obs = self._spaces.encode_obs(raw)
        if obs.size <= FEW and obs.ndim == 1 and math.isfinite(sum(obs.tolist())):
            return obs
        if not self._spaces.pixels and np.count_nonzero(np.isfinite(obs)) != obs.size:
            position = int(np.argmin(np.isfinite(obs)))
            raise self._non_finite(f"an observation with {obs[position]} at index {position}")
        return obs

    def _non_finite(self, what: str) -> NonFiniteError:
        when = f"step {self._length}" if self._length else "the reset"
        message = f"{self._config.id} returned {what} at {when} of the episode with seed {self._seed}."
        if not np.isfinite(np.frombuffer(bytes(self._actions), self._action_dtype)).all():
            message += " The policy had given it a non-finite action."
        return NonFiniteError(message)

    def _summary(self, info: dict[str, Any]) -> dict[str, float]:
        summary = {}
        for key in self._config.info_keys:
            if (value := _number(info.get(key))) is not None:
                summary[key] = value
            elif key not in self._warned:
                self._warned.add(key)
                hint = "" if key in info else did_you_mean(key, map(str, info))
                log.info(f"env.info_keys: an episode's last info has no finite number at {key!r}.{hint}")
        if (success := _success(info)) is not None:
            summary["is_success"] = success
        if self._succeeded is not None:
            summary["success_once"] = self._succeeded
        score = self._return if self._score is None else self._score.true_score
        return {**summary, "return": score, "length": float(self._length)}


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
