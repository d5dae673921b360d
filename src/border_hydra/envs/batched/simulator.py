"""What training and evaluation need of a batched environment or a team."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np

from border_hydra.config.run import EnvConfig
from border_hydra.envs.calls import Call, CallLog
from border_hydra.envs.copies.copies import SEEDS
from border_hydra.envs.copies.generators import OwnGeneratorsWithTorch
from border_hydra.envs.registry import is_known
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.steps import Steps
from border_hydra.envs.wrapper_statistics import Statistics


class Simulator:
    """A base with the methods of `EnvCopies`. A subclass builds, resets, steps and saves its environment.

    `obs` and `masks` have a row for each copy, or for each agent of each copy. They are replaced at each
    step, and never changed in place. An episode's summary is given with the last row of its copy.
    """

    obs: np.ndarray
    masks: np.ndarray | None = None
    n_copies: int
    metadata: dict[str, Any]
    calls: CallLog
    _not_restored: str  # the reason to give when `_restore` fails

    def __init__(self, config: EnvConfig, spaces: Spaces, rng: np.random.Generator) -> None:
        self._config, self._spaces, self._rng = config, spaces, rng
        self._stack = ExitStack()
        self.close = self._stack.close

    def reset(self, seed: int) -> None:
        """Start a new episode in every copy. Where copies have seeds of their own, copy i gets `seed + i`."""
        raise NotImplementedError

    def step(self, actions: np.ndarray) -> Steps:
        """Take one encoded action in each row. Copies whose episodes end start new ones."""
        raise NotImplementedError

    def call(self, call: Call) -> list[Any]:
        """Call a method of the environment, and return the results."""
        return self.calls.make(call, self._call)

    @property
    def why_not_resumed(self) -> str:
        return self.calls.why_not_repeated(self._not_restored)

    def summary(self, copy: int) -> dict[str, float]:
        """Describe the episode that the copy is in, so far."""
        raise NotImplementedError

    def render(self) -> Any:
        """Return a frame of the first copy."""
        raise NotImplementedError

    def restart(self) -> None:
        """Reset with a seed of the run's. It is one of billions, so other runs' copies get other seeds."""
        self.reset(int(self._rng.integers(SEEDS - self.n_copies)))

    def random_actions(self, rng: np.random.Generator) -> np.ndarray:
        if self.masks is None:  # the same for all, which is quick however many there are
            return np.repeat(self._spaces.random_action(rng)[None], len(self.obs), axis=0)
        return np.array([self._spaces.random_action(rng, mask) for mask in self.masks])

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Let evaluation use the only instance, after which new episodes begin."""
        yield
        self.restart()

    def statistics(self) -> Statistics:
        return {}  # wrappers that keep any are refused

    def start_from(self, statistics: Statistics) -> None:
        """Do nothing, since no wrapper has statistics."""

    def state_dict(self) -> dict[str, Any]:
        return {"rng": self._rng.bit_generator.state, "simulator": self._capture()} | self.calls.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Go back to the episodes in progress. Returns False if that failed, and new ones have begun."""
        self.calls.load_state_dict(state)
        restored = self._restore(state["simulator"]) and not self.calls.unsaved
        self._rng.bit_generator.state = state["rng"]
        if not restored:
            self.restart()
        return restored

    def _call(self, call: Call) -> list[Any]:
        raise NotImplementedError

    def _capture(self) -> Any:
        """Return what `_restore` needs, or None if the environment cannot be saved."""
        raise NotImplementedError

    def _restore(self, state: Any) -> bool:
        raise NotImplementedError


def own_generators(config: EnvConfig, seed: int) -> OwnGeneratorsWithTorch | None:
    return None if is_known(config) else OwnGeneratorsWithTorch(seed)


def within(generators: OwnGeneratorsWithTorch | None) -> AbstractContextManager[None]:
    return generators or nullcontext()
