"""Following a hook that gives a parameter or a buffer a new tensor, or replaces a whole network.

The update, the optimizers and the targets hold the tensors that the agent had at the start. So the new values
are copied into those, which then take their places again.
"""

from itertools import chain
from operator import attrgetter, is_

from torch import Tensor

from border_hydra.agents.core.base import Agent
from border_hydra.errors import InputError
from border_hydra.torch_internals import gradient_hooks, registries

_TRAINS = attrgetter("requires_grad")


class Bindings:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._tensors: dict[str, Tensor] = dict([*agent.named_parameters(), *agent.named_buffers()])
        self._storage = {name: tensor.detach() for name, tensor in self._tensors.items()}
        self._addresses = list(map(Tensor.data_ptr, self._tensors.values()))
        self._trains = list(map(_TRAINS, self._tensors.values()))
        self._note_members()

    def restore(self) -> None:
        """Call it after the user's code may have run. It costs a few microseconds if nothing was rebound."""
        tensors = self._tensors.values()
        if not (
            list(map(len, self._registries)) == self._sizes
            and all(map(is_, chain.from_iterable(self._views), self._members))
            and list(map(Tensor.data_ptr, tensors)) == self._addresses
        ):
            self._take_back()
        if list(map(_TRAINS, tensors)) != self._trains:
            pairs = zip(self._tensors.items(), self._trains, strict=True)
            name = next(name for (name, tensor), trains in pairs if tensor.requires_grad != trains)
            raise InputError(
                f"{name} was frozen or unfrozen during training, which the engine cannot follow. "
                "Do it in the agent's __init__, or set the rate of its group's optimizer to 0."
            )

    @property
    def has_gradient_hooks(self) -> bool:
        return any(map(gradient_hooks, self._tensors.values()))

    def _note_members(self) -> None:
        self._registries = [each for module in self._agent.modules() for each in registries(module)]
        self._sizes = list(map(len, self._registries))
        self._views = [each.values() for each in self._registries if each]
        self._members = list(chain.from_iterable(self._views))

    def _take_back(self) -> None:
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
        self._note_members()
        own = set(map(id, self._tensors.values()))
        groups = (group for phase in self._agent.phases() for group in phase.groups)
        if not all(id(each) in own for group in groups for each in group.parameters if each.requires_grad):
            raise InputError(
                "A parameter was added to a phase during training. Add it in the agent's __init__."
            )
