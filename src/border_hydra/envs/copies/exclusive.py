"""`env.exclusive`: one instance, lent to training and to evaluation in turn."""

from collections import Counter
from collections.abc import Callable

import gymnasium as gym

_instances: dict[str, gym.Env] = {}
_holders: Counter[str] = Counter()


class Lease(gym.Wrapper):
    """The instance of this name, made if there is none, and closed when its last lease is."""

    def __init__(self, name: str, make: Callable[[], gym.Env]) -> None:
        if name not in _instances:
            _instances[name] = make()
        super().__init__(_instances[name])
        _holders[name] += 1
        self._names = [name]  # emptied by the first `close`

    def close(self) -> None:
        while self._names:
            name = self._names.pop()
            _holders[name] -= 1
            if not _holders[name]:
                _instances.pop(name).close()


class KeptOpen(gym.Wrapper):
    """An instance that its owner closes."""

    def close(self) -> None:
        pass
