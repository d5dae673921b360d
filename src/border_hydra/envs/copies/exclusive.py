"""Wrappers for `env.exclusive`, where training and evaluation use one instance in turn."""

from collections import Counter
from collections.abc import Callable

import gymnasium as gym

_instances: dict[str, gym.Env] = {}
_holders: Counter[str] = Counter()


class SharedInstance(gym.Wrapper):
    """Wraps the one instance of this name, which its first user makes and its last user closes."""

    def __init__(self, name: str, make: Callable[[], gym.Env]) -> None:
        if name not in _instances:
            _instances[name] = make()
        super().__init__(_instances[name])
        _holders[name] += 1
        self._name, self._closed = name, False

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            _holders[self._name] -= 1
            if not _holders[self._name]:
                _instances.pop(self._name).close()


class KeptOpen(gym.Wrapper):
    """Ignores `close`, for an instance that the user gave and will close."""

    def close(self) -> None:
        pass
