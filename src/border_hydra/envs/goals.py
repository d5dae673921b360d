"""Calling a goal environment's `compute_reward` and `compute_terminated` for relabelled goals."""

import copy
import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from border_hydra.envs.goal_info import SUCCESS_KEYS, Kept, KeptInfo, WatchedInfo
from border_hydra.envs.spaces.observations import outline
from border_hydra.envs.wrapper_state import layers
from border_hydra.envs.wrappers import KeepLastStep, names_of_wrappers
from border_hydra.errors import InputError, NonFiniteError

log = logging.getLogger("border_hydra")

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_NO_INFO = KeptInfo({})
_TRIED_ROWS = 11  # of the batch that shows whether a function takes batches
CHECKED_STEPS = 8  # the first steps, in which the functions are checked for being pure


class GoalStep(NamedTuple):
    """What relabelling needs to know of a step."""

    achieved: np.ndarray  # after the step, as the environment gave it
    reward: float  # the part that `compute_reward` gave
    ended: bool  # by `compute_terminated`
    success: bool
    info: Kept


class GoalQuery(NamedTuple):
    """Pairs of goals whose rewards are wanted, and what was kept of their steps' infos."""

    achieved: np.ndarray
    desired: np.ndarray
    infos: Sequence[Kept] | None


class GoalRewards(NamedTuple):
    """The answer to a `GoalQuery`: each pair's reward, and whether it ends the episode."""

    rewards: np.ndarray
    ended: np.ndarray


def goal_space(observation: gym.Space, name: str | None) -> gym.Space:
    """Return the space of one goal, or refuse an environment that has no goals to relabel."""
    if not (isinstance(observation, gym.spaces.Dict) and {ACHIEVED, DESIRED} <= observation.keys()):
        raise InputError(
            f"buffer=her needs observations with the keys {ACHIEVED} and {DESIRED}, but {name} has "
            f"{outline(observation)}. Use a goal environment, without a wrapper that flattens it, or "
            "buffer=uniform."
        )
    achieved, desired = observation[ACHIEVED], observation[DESIRED]
    if achieved.shape is None or outline(achieved) != outline(desired):
        raise InputError(
            f"buffer=her needs {ACHIEVED} and {DESIRED} to be one array each, of one shape, but {name} has "
            f"{outline(achieved)} and {outline(desired)}. Convert them with env.wrappers, or set "
            "buffer=uniform."
        )
    return achieved


class _GoalFunction:
    """Calls a function that takes one pair of goals (Gymnasium), a batch (Stable-Baselines3) or both."""

    def __init__(self, function: Callable[..., Any], space: gym.Space, dtype: type) -> None:
        self._function, self._dtype = function, dtype
        space = copy.deepcopy(space)
        space.seed(0)
        samples = np.array([space.sample() for _ in range(2 * _TRIED_ROWS)])
        achieved, goals = samples[:_TRIED_ROWS], samples[_TRIED_ROWS:]
        goals[::2] = achieved[::2]
        self._batched, self._takes_pairs = False, True
        with suppress(Exception), np.errstate(all="ignore"):
            together, apart = np.asarray(function(achieved, goals, _NO_INFO)), self.many(achieved, goals)
            self._batched = together.shape == apart.shape and np.allclose(together, apart, equal_nan=True)

    def one(self, achieved: Any, goal: Any, info: Any) -> Any:
        if not self._takes_pairs:
            return self._as_batch(achieved, goal, info)
        try:
            value = self._function(achieved, goal, info)
        except Exception:
            with suppress(Exception):
                value = self._as_batch(achieved, goal, info)
                self._takes_pairs = False
            if self._takes_pairs:  # a batch failed too, so the first error is the one to show
                raise
        return value.item() if isinstance(value, np.ndarray) else value

    def many(
        self, achieved: np.ndarray, goals: np.ndarray, infos: Sequence[Kept] | None = None
    ) -> np.ndarray:
        if self._batched and infos is None:
            return np.asarray(self._function(achieved, goals, _NO_INFO), self._dtype)
        kept = [_NO_INFO] * len(goals) if infos is None else map(KeptInfo, infos)
        return np.array(list(map(self.one, achieved, goals, kept)), self._dtype).reshape(len(goals))

    def _as_batch(self, achieved: Any, goal: Any, info: Any) -> Any:
        infos = np.empty(1, object)
        infos[0] = info
        return np.asarray(self._function(np.array([achieved]), np.array([goal]), infos)).item()


class GoalTask:
    """Computes rewards for any goals, with the outermost layer that has `compute_reward`.

    The wrappers around that layer must leave its rewards and goals as they are, which each step checks.
    """

    def __init__(self, env: gym.Env, name: str | None) -> None:
        self._name, self._space = name, goal_space(env.observation_space, name)
        stack: list[Any] = list(layers(env))
        depth = next((n for n, layer in enumerate(stack) if hasattr(layer, "compute_reward")), None)
        if depth is None:
            raise InputError(
                "buffer=her needs the method compute_reward(achieved_goal, desired_goal, info), which "
                f"{name} does not have. Add it, there or in a wrapper, or set buffer=uniform."
            )
        owner, self._outer = stack[depth], stack[:depth]
        if shaping := [w for w in self._outer if isinstance(w, gym.RewardWrapper | wrappers.NormalizeReward)]:
            raise self._changed_by(shaping, "rewards")
        self._reward = _GoalFunction(owner.compute_reward, self._space, float)
        self._parking = any(cls.__module__ == "highway_env.envs.parking_env" for cls in type(owner).__mro__)
        rule = next((each.compute_terminated for each in stack if hasattr(each, "compute_terminated")), None)
        if rule is None and self._parking:
            rule = _parking_terminated(owner)
        self._terminated = (
            _GoalFunction(rule, self._space, bool) if rule and self._is_implemented(rule) else None
        )
        self._warned, self._checks_left, self._env = False, CHECKED_STEPS, env.unwrapped
        self._inner_step = KeepLastStep(owner)
        if self._outer:
            self._outer[-1].env = self._inner_step

    @property
    def has_compute_terminated(self) -> bool:
        return self._terminated is not None

    def begin(self, obs: Any) -> None:
        """Note the goal of an episode's first observation."""
        self._goal = self._array(obs[DESIRED])
        self._first: tuple[GoalQuery, GoalRewards] | None = None

    def follow(self, obs: Any, reward: float, terminated: bool, info: dict[str, Any]) -> GoalStep:
        """Check a step against the goal functions, and return what relabelling needs of it."""
        achieved, goal, earlier = self._array(obs[ACHIEVED]), self._array(obs[DESIRED]), self._goal
        self._goal = goal
        if self._outer:
            self._check_wrappers(achieved, goal, reward)
        watched = WatchedInfo(info)
        own, ended = self._reward_and_end(achieved, goal, watched)
        if not _close(own, reward) and not np.array_equal(goal, earlier):
            # The observation may show the next goal already.
            own, ended = self._reward_and_end(achieved, earlier, watched)
        best, _ = self._reward_and_end(achieved, achieved, watched)  # a success may read more of the info
        if self._checks_left:
            self._checks_left -= 1
            query = GoalQuery(np.array([achieved] * 2), np.array([goal, achieved]), [watched.read] * 2)
            self._check_pure(query)
        if ended and not terminated:
            raise InputError(
                f"buffer=her: compute_terminated of {self._name} is true at a step that did not terminate. "
                "Make the two agree, in the environment or in a wrapper with its own compute_terminated."
            )
        if not (_close(own, reward) or self._warned or (self._parking and info["crashed"])):
            self._warned = True
            log.info(
                f"buffer=her: {self._name} gave the reward {reward:g} where its compute_reward gives "
                f"{own:g}. The difference is kept under every goal. If it depends on the goal, move it into "
                "compute_reward."
            )
        success = next((info[key] for key in SUCCESS_KEYS if key in info), own >= best)
        return GoalStep(achieved, own, ended, bool(success), watched.read)

    def rewards(self, query: GoalQuery) -> GoalRewards:
        rewards = self._reward.many(*query)
        self._check_finite(float(rewards.sum()))
        ended = self._terminated.many(*query) if self._terminated else np.zeros(len(rewards), bool)
        return GoalRewards(rewards, ended)

    def close(self) -> None:
        if self._outer:  # the environment may be the user's own object
            self._outer[-1].env = self._inner_step.env

    def _reward_and_end(
        self, achieved: np.ndarray, goal: np.ndarray, info: WatchedInfo
    ) -> tuple[float, bool]:
        reward = float(self._reward.one(achieved[()], goal[()], info))
        self._check_finite(reward)
        return reward, bool(self._terminated and self._terminated.one(achieved[()], goal[()], info))

    def _array(self, goal: Any) -> np.ndarray:
        return np.array(goal).reshape(self._space.shape or ())

    def _is_implemented(self, rule: Callable[..., Any]) -> bool:
        """Return False for the abstract method, which a subclass of `GoalEnv` may have left."""
        goal = np.zeros(self._space.shape or (), self._space.dtype)[()]
        with suppress(Exception), np.errstate(all="ignore"):
            try:
                rule(goal, goal, {})
            except NotImplementedError:
                return False
        return True

    def _check_finite(self, reward: float) -> None:
        if not math.isfinite(reward):
            raise NonFiniteError(
                f"compute_reward of {self._name} gave {reward} for a goal that was achieved."
            )

    def _check_pure(self, query: GoalQuery) -> None:
        """Refuse functions that draw random numbers, or answer the same query differently later."""
        generator = self._env.np_random.bit_generator
        state = generator.state
        self._first = self._first or (query, self.rewards(query))
        repeats = np.allclose(self.rewards(self._first[0]), self._first[1])
        if not repeats or str(generator.state) != str(state):
            raise InputError(
                f"buffer=her: compute_reward or compute_terminated of {self._name} "
                f"{'draws random numbers' if repeats else 'answers otherwise when it is asked again'}, so it "
                "cannot judge a past step. Let it depend on its arguments alone, with anything else in "
                "`info`, or set buffer=uniform."
            )

    def _check_wrappers(self, achieved: np.ndarray, goal: np.ndarray, reward: float) -> None:
        obs, own = self._inner_step.last[:2]
        if not _close(float(np.asarray(own).item()), reward):
            raise self._changed_by(self._outer, "rewards")
        for outer, inner in (achieved, obs[ACHIEVED]), (goal, obs[DESIRED]):
            inner = np.asarray(inner, outer.dtype)
            if inner.tobytes() != outer.tobytes():
                raise self._changed_by(self._outer, "goals")

    def _changed_by(self, suspects: Sequence[gym.Wrapper], what: str) -> InputError:
        names = names_of_wrappers(suspects)
        keys = "dataset.reward_shift or env.normalize_reward" if what == "rewards" else "env.normalize_obs"
        return InputError(
            f"buffer=her: {names} changes the {what} of {self._name}, so its compute_reward no longer fits "
            f"them. Give the wrapper a compute_reward of its own, or use {keys} in its place."
        )


def _parking_terminated(task: Any) -> Callable[..., Any]:
    """Return a `compute_terminated` for highway-env's parking, which lacks one."""
    return lambda *arguments: task.compute_reward(*arguments) > -task.config["success_goal_reward"]


def _close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-5, abs_tol=1e-6)
