"""Seeds the global generators for the user's hooks, so that what those draw repeats and survives a resume."""

import hashlib
import random
from collections import Counter
from typing import Any

import numpy as np
import torch

from border_hydra.training.clock import Clock
from border_hydra.training.member import Member


class HookSeeds:
    """A call's seed follows from the member's and from where the run is, so a checkpoint needs no state."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._position = (-1, -1)
        self._calls: Counter[tuple[int, str]] = Counter()  # at that position
        self._before: tuple[Any, Any, Any] | None = None

    def seed(self, member: Member, hook: str, env_steps: int | None = None) -> None:
        """Seed torch, NumPy and `random` for a call of this hook, at the clock's env step or the given."""
        if self._before is None:
            self._before = torch.get_rng_state(), np.random.get_state(), random.getstate()
        if (position := (self._clock.updates, env_steps or self._clock.env_steps)) != self._position:
            self._position, self._calls = position, Counter()
        self._calls[member.index, hook] += 1
        key = repr((member.config.seed, hook, position, self._calls[member.index, hook]))
        seed = int.from_bytes(hashlib.blake2b(key.encode(), digest_size=4).digest(), "little")
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)
        np.random.seed(seed)
        random.seed(seed)

    def close(self) -> None:
        """Give the program back the generators' states that it had."""
        if self._before:
            torch.set_rng_state(self._before[0])
            np.random.set_state(self._before[1])
            random.setstate(self._before[2])
