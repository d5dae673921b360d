"""Copes with a hook that gives a parameter or a buffer a new tensor, or replaces a whole network.

The update, the optimizers and the targets hold the tensors that the agent had at the start. So the new values
are copied into those, which then take their places again.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from operator import attrgetter, is_

from torch import Tensor

from border_hydra.agents.core.base import Agent
from border_hydra.engine.guards.snapshot import Snapshot
from border_hydra.errors import InputError
from border_hydra.torch_internals import gradient_hooks, registries

_REQUIRES_GRAD = attrgetter("requires_grad")


class Bindings:
    """Remembers which tensor each of an agent's parameters and buffers is."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._tensors: dict[str, Tensor] = dict([*agent.named_parameters(), *agent.named_buffers()])
        self._storage = {name: tensor.detach() for name, tensor in self._tensors.items()}
        self._addresses = list(map(Tensor.data_ptr, self._tensors.values()))
        self._requires_grad = list(map(_REQUIRES_GRAD, self._tensors.values()))
        self._record_entries()

    def restore(self) -> None:
        """Put the original tensors back with any new values. Without changes it takes microseconds."""
        tensors = self._tensors.values()
        if not (
            list(map(len, self._registries)) == self._sizes
            and all(map(is_, chain.from_iterable(self._views), self._entries))
            and list(map(Tensor.data_ptr, tensors)) == self._addresses
        ):
            self._copy_back()
        if list(map(_REQUIRES_GRAD, tensors)) != self._requires_grad:
            pairs = zip(self._tensors.items(), self._requires_grad, strict=True)
            name = next(name for (name, tensor), before in pairs if tensor.requires_grad != before)
            raise InputError(
                f"{name} was frozen or unfrozen during training, which the engine cannot follow. "
                "Do it in the agent's __init__, or set the rate of its group's optimizer to 0."
            )

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Undo what is done to the networks within the context, such as pruning, but for in-place writes."""
        namespaces = [vars(module) for module in self._agent.modules() if module is not self._agent]
        held = [value for each in namespaces for value in each.values() if isinstance(value, dict)]
        snapshot = Snapshot()
        for container in (*registries(self._agent), *namespaces, *held):
            snapshot.add_container("a network", container)
        try:
            yield
        finally:
            snapshot.restore()
            for (name, tensor), trained in zip(self._tensors.items(), self._requires_grad, strict=True):
                tensor.data = self._storage[name]
                tensor.requires_grad_(trained)

    @property
    def has_gradient_hooks(self) -> bool:
        return any(map(gradient_hooks, self._tensors.values()))

    def _record_entries(self) -> None:
        self._registries = [each for module in self._agent.modules() for each in registries(module)]
        self._sizes = list(map(len, self._registries))
        self._views = [each.values() for each in self._registries if each]
        self._entries = list(chain.from_iterable(self._views))

    def _copy_back(self) -> None:
        now = dict([*self._agent.named_parameters(), *self._agent.named_buffers()])
        for name, storage in self._storage.items():
            if name not in now or now[name].shape != storage.shape:
                raise InputError(
                    f"{name} was removed, or given another shape, during training. The engine trains the "
                    "tensors that the agent's __init__ made: change their values, or build them so there."
                )
        # All values are read first, as two networks may have changed places.
        values = {name: now[name].detach().clone() for name in self._tensors}
        for name, tensor in self._tensors.items():
            tensor.data = self._storage[name].copy_(values[name])
            if now[name] is not tensor:
                owner, _, attribute = name.rpartition(".")
                setattr(self._agent.get_submodule(owner), attribute, tensor)
        self._record_entries()
        known = set(map(id, self._tensors.values()))
        groups = (group for phase in self._agent.phases() for group in phase.groups)
        if not all(id(each) in known for group in groups for each in group.parameters if each.requires_grad):
            raise InputError(
                "A parameter was added to a phase during training. Add it in the agent's __init__."
            )
