"""The training copies of an environment that live in one process: the run's own, or a worker."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import chain
from typing import Any

import numpy as np

from border_hydra.config.run import EnvConfig
from border_hydra.envs import wrapper_statistics
from border_hydra.envs.calls import BEFORE_RESET, Call, Schedule, make_again
from border_hydra.envs.copies.batch import EnvBatch, Observed, Outcome
from border_hydra.envs.copies.instance import Instance
from border_hydra.envs.goals import GoalQuery, GoalRewards
from border_hydra.envs.spaces import Spaces


class LocalCopies:
    """Simulators cannot be pickled, so each episode is saved as its seed and its actions, and replayed."""

    def __init__(self, config: EnvConfig, spaces: Spaces, seeds: Sequence[int], goals: bool) -> None:
        with ExitStack() as stack:
            self.instances = [
                stack.enter_context(closing(Instance(config, spaces, training=True, seed=seed, goals=goals)))
                for seed in seeds
            ]
            self.close = stack.pop_all().close
        self._spaces, self._batch, self._started = spaces, EnvBatch(self.instances, spaces), False
        self._no_actions = np.zeros((len(seeds), *spaces.actions.shape), spaces.actions.dtype)
        self._actions = bytearray()  # those of all copies, step by step, back to the oldest episode's start

    def step(self, actions: np.ndarray) -> Outcome:
        self._actions += actions.tobytes()
        return self._batch.step(actions)

    def reset(self, seeds: dict[int, int]) -> Observed:
        observed, self._started = self._batch.reset(seeds, check_precision=not self._started), True
        del self._actions[: len(self._actions) - max(self._batch.lengths) * self._no_actions.nbytes]
        return observed

    def call(self, call: Call) -> list[Any]:
        return [instance.call(call) for instance in self.instances]

    def goal_rewards(self, query: GoalQuery) -> GoalRewards:
        assert self.instances[0].goals
        return self.instances[0].goals.rewards(query)

    def statistics(self) -> list[wrapper_statistics.Statistics]:
        return [wrapper_statistics.read(instance.env) for instance in self.instances]

    def install_statistics(self, statistics: wrapper_statistics.Statistics) -> None:
        for instance in self.instances:
            wrapper_statistics.install(instance.env, statistics, frozen=False)

    def state_dict(self) -> list[dict[str, Any]]:
        layout, checksums = self._no_actions, self._batch.checksums.values()
        actions = np.frombuffer(bytes(self._actions), layout.dtype).reshape(-1, *layout.shape)
        return [
            {
                "seed": instance.seed,
                "wrappers": instance.wrappers_at_reset,
                "actions": actions[len(actions) - self._batch.lengths[copy] :, copy].copy(),
                "checksum": checksums[copy],
            }
            for copy, instance in enumerate(self.instances)
        ]

    def load_state_dict(self, states: list[dict[str, Any]], calls: list[Schedule]) -> list[Observed | None]:
        """Replay each copy's episode, and return what it then shows, or None if it went otherwise."""
        actions = np.repeat(self._no_actions[None], max(len(state["actions"]) for state in states), axis=0)
        for copy, state in enumerate(states):
            actions[len(actions) - len(state["actions"]) :, copy] = state["actions"]
        self._actions, self._batch = bytearray(actions.tobytes()), EnvBatch(self.instances, self._spaces)
        return [self._replay(copy, state, calls[copy]) for copy, state in enumerate(states)]

    def _replay(self, copy: int, state: dict[str, Any], calls: Schedule) -> Observed | None:
        instance, left = self.instances[copy], dict(calls)
        repeated = make_again(left.pop(BEFORE_RESET, ()), instance.call)
        instance.wrappers.restore(state["wrappers"])
        observed = self._batch.reset({copy: state["seed"]})
        for step, action in enumerate(np.array(state["actions"])):
            repeated &= make_again(left.pop(step, ()), instance.call)
            outcome = self._batch.step(action[None], only=[copy])
            if outcome.episodes:
                repeated = False
                break
            observed = outcome.next_obs, outcome.next_mask
        repeated &= make_again(chain(*left.values()), instance.call)
        repeated &= state["checksum"] in (self._batch.checksums.values()[copy], None)  # None: it is not known
        return observed if repeated else None
