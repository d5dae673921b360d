"""The copies of an environment that one run collects from, stepped as one batch."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np

from border_hydra.config.run import EnvConfig
from border_hydra.envs import wrapper_statistics
from border_hydra.envs.calls import Call, CallLog
from border_hydra.envs.copies.local import LocalCopies
from border_hydra.envs.copies.workers import WorkerCopies
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.steps import Steps
from border_hydra.errors import InputError

SEEDS = 2**31  # some simulators take a signed 32-bit seed


class EnvCopies:
    """Steps `env.n_envs` copies together, and starts each new episode with a seed from `rng`.

    `obs` and `masks` have a row for each copy. They are replaced at each step, and never changed in place.
    """

    def __init__(
        self, config: EnvConfig, spaces: Spaces, rng: np.random.Generator, goals: bool = False
    ) -> None:
        self._rng, self._all, self._action_dtype = rng, range(config.n_envs), np.dtype(spaces.actions.dtype)
        self.obs = np.zeros((config.n_envs, *spaces.obs_shape), spaces.obs_dtype)
        self.masks = np.zeros((config.n_envs, spaces.action_dim), bool) if spaces.masks else None
        seeds = [int(own.integers(SEEDS)) for own in rng.spawn(config.n_envs)]  # which leaves `rng` as it is
        self.calls, self._info = CallLog(config.n_envs), spaces.info
        kind = WorkerCopies if config.vector == "subprocess" else LocalCopies
        self._copies = kind(config, spaces, seeds, goals)
        self.goal_rewards, self.close = self._copies.goal_rewards, self._copies.close
        with ExitStack() as stack:
            stack.enter_context(closing(self._copies))
            self._reset(self._all)
            stack.pop_all()

    def step(self, actions: np.ndarray) -> Steps:
        """Take one encoded action in each copy, and reset those whose episodes end. It keeps `actions`."""
        actions = np.asarray(actions, self._action_dtype)
        outcome = self._copies.step(actions)
        next_obs, reward, terminated, truncated, next_mask, numbers, episodes, goals = outcome
        self.calls.steps += 1
        extras = (
            {} if self.masks is None or next_mask is None else {"mask": self.masks, "next_mask": next_mask}
        )
        if numbers is not None:
            extras.update(zip(self._info, numbers.T.copy(), strict=True))
        steps = Steps(
            self._all, self.obs, actions, reward, next_obs, terminated, truncated, extras, episodes, goals
        )
        self.obs, self.masks = next_obs, next_mask
        if episodes:
            self._reset(episodes)
        return steps

    def call(self, call: Call) -> list[Any]:
        """Call a method of every copy, and return the results."""
        return self.calls.make(call, self._copies.call)

    @property
    def why_not_resumed(self) -> str:
        return self.calls.why_not_repeated("the environment did not repeat its episode, so a new one begins")

    def statistics(self) -> wrapper_statistics.Statistics:
        """Return those of any `NormalizeObservation` among the wrappers, pooled over the copies."""
        return wrapper_statistics.pooled(self._copies.statistics())

    def start_from(self, statistics: wrapper_statistics.Statistics) -> None:
        if statistics:
            self._copies.install_statistics(statistics)
            self._reset(self._all)

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Let evaluation use the only instance. Then its wrappers are restored, and an episode begins."""
        assert isinstance(self._copies, LocalCopies)
        (instance,) = self._copies.instances
        wrappers = instance.wrappers.capture()
        yield
        instance.wrappers.restore(wrappers)
        self._reset([0])

    def state_dict(self) -> dict[str, Any]:
        state = {"rng": self._rng.bit_generator.state, "envs": self._copies.state_dict()}
        return state | self.calls.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Replay the episodes in progress. Returns False if one did not repeat itself, and began anew."""
        if len(state["envs"]) != len(self._all):
            raise InputError(
                f"env.n_envs={len(self._all)} cannot continue a run that had {len(state['envs'])}. "
                "Keep its value, or start a new run."
            )
        self._rng.bit_generator.state = state["rng"]
        self.calls.load_state_dict(state)
        calls = self.calls.schedules([len(each["actions"]) for each in state["envs"]])
        replayed = self._copies.load_state_dict(state["envs"], calls)
        for copy, observed in enumerate(replayed):
            if observed:
                self._set_rows([copy], *observed)
        if lost := [copy for copy, observed in enumerate(replayed) if not observed]:
            self._reset(lost)
        return not lost and not self.calls.unsaved

    def _reset(self, copies: Iterable[int]) -> None:
        rows = list(copies)
        self.calls.note_reset(rows)
        seeds = self._rng.integers(SEEDS, size=len(rows)).tolist()
        self._set_rows(rows, *self._copies.reset(dict(zip(rows, seeds, strict=True))))

    def _set_rows(self, rows: list[int], obs: np.ndarray, masks: np.ndarray | None) -> None:
        self.obs = self.obs.copy()
        self.obs[rows] = obs
        if self.masks is not None:
            self.masks = self.masks.copy()
            self.masks[rows] = masks
