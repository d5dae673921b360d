"""Global random generators, for environments that draw from them and not from `self.np_random`."""

import ctypes
import random
from typing import Any

import numpy as np

_NUMPY: Any = np.random  # whose type stubs lack two of its documented functions


class OwnGenerators:
    """A context in which `np.random` and `random` draw from one environment's own streams."""

    def __init__(self, seed: int) -> None:
        self.seed(seed)

    def seed(self, seed: int) -> None:
        self._numpy: Any = np.random.MT19937(seed)
        self._with_normal: Any = None  # the other side's full state, if it has a cached normal draw
        self._unused: dict[bool, bytes | None] = {}  # inside and outside: the state, until that side draws
        self._python = random.Random(seed).getstate()

    def __enter__(self) -> None:
        self._exchange(leaving=False)

    def __exit__(self, *exception: object) -> None:
        self._exchange(leaving=True)

    def state_dict(self) -> dict[str, Any]:
        return {"numpy": self._numpy.state, "with_normal": self._with_normal, "python": self._python}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._numpy.state, self._python = state["numpy"], state["python"]
        self._with_normal, self._unused = state["with_normal"], {}

    def _exchange(self, leaving: bool) -> None:
        """Swap the global generators with the ones kept here, which are the other side's."""
        numpy, python = _NUMPY.get_bit_generator(), random.getstate()
        # Asking for a cached normal draw takes longer than all the rest, so it waits until a side has drawn.
        raw, state = _raw_state(numpy), None
        if raw is None or raw != self._unused.get(leaving):
            state = _NUMPY.get_state(legacy=False)
            state = state if state["has_gauss"] else None
            self._unused[leaving] = None if state or leaving in self._unused else raw
        _NUMPY.set_bit_generator(self._numpy)  # far cheaper than set_state, but it drops a cached normal draw
        if self._with_normal:
            _NUMPY.set_state(self._with_normal)
        self._with_normal = state
        random.setstate(self._python)
        self._numpy, self._python = numpy, python


class OwnGeneratorsWithTorch(OwnGenerators):
    """Also swaps torch's generators, which simulators of tensors draw from and seed."""

    def seed(self, seed: int) -> None:
        import torch

        super().seed(seed)
        on_gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        self._shared = [torch.default_generator, *on_gpus]
        self._states = [torch.Generator(each.device).manual_seed(seed).get_state() for each in self._shared]

    def _exchange(self, leaving: bool) -> None:
        super()._exchange(leaving)
        for number, generator in enumerate(self._shared):
            theirs = generator.get_state()
            generator.set_state(self._states[number])
            self._states[number] = theirs

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"torch": self._states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._states[: len(state["torch"])] = state["torch"][: len(self._states)]


def _raw_state(generator: Any) -> bytes | None:
    """Return a Mersenne Twister's 624 words and its position, far faster than `get_state` does."""
    if type(generator) is not np.random.MT19937:
        return None
    return ctypes.string_at(generator.ctypes.state_address, 625 * 4)
