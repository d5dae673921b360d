"""The copies of an environment that live in one process: the run's own, or a worker."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from border_hydra.config.run import EnvConfig
from border_hydra.envs import wrapper_statistics
from border_hydra.envs.copies.instance import Instance, Outcome, masks_of, step_all
from border_hydra.envs.goals import GoalQuery, GoalRewards
from border_hydra.envs.spaces import Spaces

Observed = tuple[np.ndarray, np.ndarray | None]  # observations, and their masks if the run has any


class LocalCopies:
    """Simulators cannot be pickled, so each episode is saved as its seed and its actions, and replayed."""

    def __init__(self, config: EnvConfig, spaces: Spaces, seeds: Sequence[int], goals: bool) -> None:
        self._spaces = spaces
        with ExitStack() as stack:
            self.instances = [
                stack.enter_context(closing(Instance(config, spaces, training=True, seed=seed, goals=goals)))
                for seed in seeds
            ]
            self.close = stack.pop_all().close
        self._no_actions = np.zeros((len(seeds), *spaces.actions.shape), spaces.actions.dtype)
        self._actions = bytearray()  # those of all copies, step by step, back to the oldest episode's start
        self._started = False

    def step(self, actions: np.ndarray) -> Outcome:
        self._actions += actions.tobytes()
        return step_all(self.instances, actions, self._spaces)

    def reset(self, seeds: dict[int, int]) -> Observed:
        """Reset the copies that have a seed, and return what they then show."""
        for copy, seed in seeds.items():
            self.instances[copy].reset(seed, check_precision=not self._started)
        self._started = True
        longest = max([instance.length for instance in self.instances])
        del self._actions[: len(self._actions) - longest * self._no_actions.nbytes]
        return _observed([self.instances[copy] for copy in seeds])

    def observe(self) -> Observed:
        return _observed(self.instances)

    def goal_rewards(self, query: GoalQuery) -> GoalRewards:
        assert self.instances[0].goals
        return self.instances[0].goals.rewards(query)

    def statistics(self) -> list[wrapper_statistics.Statistics]:
        return [wrapper_statistics.read(instance.env) for instance in self.instances]

    def install_statistics(self, statistics: wrapper_statistics.Statistics) -> None:
        for instance in self.instances:
            wrapper_statistics.install(instance.env, statistics, frozen=False)

    def state_dict(self) -> list[dict[str, Any]]:
        layout = self._no_actions
        actions = np.frombuffer(bytes(self._actions), layout.dtype).reshape(-1, *layout.shape)
        return [
            {
                "seed": instance.seed,
                "wrappers": instance.wrappers_at_reset,
                "actions": actions[len(actions) - instance.length :, copy].copy(),
                "checksum": instance.checksum,
            }
            for copy, instance in enumerate(self.instances)
        ]

    def load_state_dict(self, states: list[dict[str, Any]]) -> list[bool]:
        """Replay each copy's episode. Returns whether each repeated itself; if not, it needs a reset."""
        actions = np.repeat(self._no_actions[None], max(len(state["actions"]) for state in states), axis=0)
        for copy, state in enumerate(states):
            actions[len(actions) - len(state["actions"]) :, copy] = state["actions"]
        self._actions = bytearray(actions.tobytes())
        return list(map(self._replay, self.instances, states))

    def _replay(self, instance: Instance, state: dict[str, Any]) -> bool:
        instance.wrappers.restore(state["wrappers"])
        instance.reset(state["seed"])
        instance.stop_checking_precision()  # a run that has begun goes on
        for action in np.array(state["actions"]):
            if step_all([instance], action[None], self._spaces).episodes:
                return False
        return state["checksum"] in (instance.checksum, None)  # None: it is not known


def _observed(instances: Sequence[Instance]) -> Observed:
    return np.array([instance.obs for instance in instances]), masks_of(instances)
