"""The copies of an environment that one run collects from."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from border_hydra.config.run import EnvConfig
from border_hydra.envs import wrapper_statistics
from border_hydra.envs.copies.runner import Runner
from border_hydra.envs.copies.worker import Worker
from border_hydra.envs.goal_info import Kept
from border_hydra.envs.goals import Verdicts
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError

SEEDS = 2**31  # some simulators take a signed 32-bit seed


class Transition(NamedTuple):
    env: int
    obs: np.ndarray
    action: np.ndarray
    reward: float
    next_obs: np.ndarray  # at an episode's end its last observation, never the next one's first
    terminated: bool
    truncated: bool
    episode: dict[str, float] | None  # at an episode's end; None at a lost life, where the game goes on
    extras: dict[str, np.ndarray] | None = None  # the masks, and what the agent declared that it keeps
    goal: dict[str, Any] | None = None  # a `GoalStep`'s fields, in a run that relabels goals


class _Local:
    """A runner in this process, behind a worker's interface."""

    def __init__(self, config: EnvConfig, spaces: Spaces, seed: int, goals: bool) -> None:
        self.runner = Runner(config, spaces, training=True, seed=seed, goals=goals)
        self._result: Any = None

    def send(self, method: str, *args: Any) -> None:
        self._result = getattr(self.runner, method)(*args)

    def receive(self) -> Any:
        return self._result

    def close(self) -> None:
        self.runner.close()


class EnvPool:
    """Steps `n_envs` environments together, and starts each new episode with a seed from `rng`."""

    def __init__(
        self, config: EnvConfig, spaces: Spaces, rng: np.random.Generator, goals: bool = False
    ) -> None:
        self._rng, self._all = rng, range(config.n_envs)
        self._hosts: list[_Local | Worker] = []
        self.obs = np.zeros((config.n_envs, *spaces.obs_shape), spaces.obs_dtype)  # updated in place
        self._current = list(self.obs)  # the same values, in arrays that transitions may keep
        self.masks: list[Any] = [None] * config.n_envs  # of those observations
        self._masked = bool(spaces.masks)
        with ExitStack() as stack:
            for own in rng.spawn(config.n_envs):  # which leaves `rng` as it is
                kind = Worker if config.vector == "subprocess" else _Local
                host = kind(config, spaces, int(own.integers(SEEDS)), goals)
                stack.callback(host.close)
                self._hosts.append(host)
            for host in self._hosts:
                host.receive()
            self._reset(self._all)
            self._stack = stack.pop_all()

    def step(self, actions: np.ndarray) -> list[Transition]:
        """Take one encoded action in each environment."""
        actions = np.array(actions)
        for index, host in enumerate(self._hosts):
            host.send("step", actions[index])
        transitions, ended = [], []
        for index, host in enumerate(self._hosts):
            next_obs, reward, terminated, truncated, episode, next_mask, goal = host.receive()
            obs, masks = self._current[index], None
            if self._masked:
                masks, self.masks[index] = {"mask": self.masks[index], "next_mask": next_mask}, next_mask
            goal = goal and goal._asdict()
            transitions.append(
                Transition(
                    index, obs, actions[index], reward, next_obs, terminated, truncated, episode, masks, goal
                )
            )
            self.obs[index] = self._current[index] = next_obs
            if episode is not None:
                ended.append(index)
        if ended:
            self._reset(ended)
        return transitions

    def judge(self, achieved: np.ndarray, goals: np.ndarray, infos: Sequence[Kept] | None) -> Verdicts:
        """The first copy answers, in its own process if it has one, so no further instance is needed."""
        return self._ask("judge", [0], achieved, goals, infos)[0]

    def statistics(self) -> wrapper_statistics.Statistics:
        """Those of any `NormalizeObservation` among the wrappers."""
        return wrapper_statistics.pooled(self._ask("statistics", self._all))

    def start_from(self, statistics: wrapper_statistics.Statistics) -> None:
        if statistics:
            self._ask("use_statistics", self._all, statistics, False)
            self._reset(self._all)

    @contextmanager
    def lent(self) -> Iterator[None]:
        """While another runner uses the only instance. Then wrappers are put back, and an episode begins."""
        (host,) = self._hosts
        assert isinstance(host, _Local)
        wrappers = host.runner.wrappers.capture()
        yield
        host.runner.wrappers.restore(wrappers)
        self._reset([0])

    def state_dict(self) -> dict[str, Any]:
        return {"rng": self._rng.bit_generator.state, "envs": self._ask("state_dict", self._all)}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Replay the episodes in progress. False if one did not repeat itself, and began anew instead."""
        if len(state["envs"]) != len(self._hosts):
            raise InputError(
                f"env.n_envs={len(self._hosts)} cannot continue a run that had {len(state['envs'])}. "
                "Keep its value, or start a new run."
            )
        self._rng.bit_generator.state = state["rng"]
        for host, saved in zip(self._hosts, state["envs"], strict=True):
            host.send("load_state_dict", saved)
        lost = []
        for index, host in enumerate(self._hosts):
            if (obs := host.receive()) is None:
                lost.append(index)
            else:
                self.obs[index] = self._current[index] = obs
        self._reset(lost)
        self._read_masks(self._all)
        return not lost

    def close(self) -> None:
        self._stack.close()

    def _reset(self, indices: Sequence[int]) -> None:
        for index in indices:
            self._hosts[index].send("reset", int(self._rng.integers(SEEDS)))
        for index in indices:
            self.obs[index] = self._current[index] = self._hosts[index].receive()
        self._read_masks(indices)

    def _read_masks(self, indices: Sequence[int]) -> None:
        if self._masked:
            for index, mask in zip(indices, self._ask("mask", indices), strict=True):
                self.masks[index] = mask

    def _ask(self, method: str, indices: Sequence[int], *args: Any) -> list[Any]:
        for index in indices:
            self._hosts[index].send(method, *args)
        return [self._hosts[index].receive() for index in indices]
