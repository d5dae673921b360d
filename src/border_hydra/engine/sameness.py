"""Whether one member's code can stand for all of a pack's.

Stacked members run the first one's code on each one's parameters and buffers. A number that a member keeps
anywhere else, such as in its config, would be the first one's. So each member's calls are noted and compared.
"""

import operator
import reprlib
from collections.abc import Callable, Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from border_hydra.agents import acting
from border_hydra.agents.base import Agent, Tensors
from border_hydra.engine.inputs import blank, explore_layout, noise_of
from border_hydra.engine.losses import Losses
from border_hydra.engine.members import call_with
from border_hydra.torch_internals import pytree

_LOGGED = object()  # the note of a call of `self.log`
_COUNTED = object()  # and of a look at one of these, in the run or the Trainer
_COUNTERS = (
    "global_step",
    "current_epoch",
    "opt_steps",
    "env_steps",
    "clock",
    "fit_loop",
    "callback_metrics",
)


class _Notes(TorchFunctionMode):
    """Every call's function and arguments. A tensor is noted by where it came from, or else by its values."""

    def __init__(self, given: list[Tensor]) -> None:
        super().__init__()
        self.notes: list[Any] = []
        self._known = {id(tensor): (place, tensor) for place, tensor in enumerate(given)}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.note(getattr(func, "__name__", ""), args, kwargs)
        result = func(*args, **(kwargs or {}))
        for leaf in pytree.tree_leaves(result):
            if isinstance(leaf, Tensor):  # kept, so that no other takes its id
                self._known.setdefault(id(leaf), (len(self._known), leaf))
        return result

    def note(self, *values: Any) -> None:
        for leaf in pytree.tree_leaves(values):
            if id(leaf) in self._known:
                self.notes.append(self._known[id(leaf)][0])
            elif isinstance(leaf, Tensor | np.ndarray | np.generic):
                self.notes.append(repr(leaf.tolist()))
            elif isinstance(leaf, int | float | str | slice):
                self.notes.append(repr(leaf))


class _Watched:
    def __init__(self, real: object, notes: list[Any]) -> None:
        self._real, self._notes = real, notes

    def __getattr__(self, name: str) -> Any:
        if name in _COUNTERS:
            self._notes.append(_COUNTED)
        return getattr(self._real, name)


class Sameness:
    """Holds every member's calls to those that the first one made when this was built."""

    def __init__(self, agents: Sequence[Agent], inputs: Tensors) -> None:
        self._agents, self._inputs = agents, inputs
        self._first = _notes(agents[0], inputs)
        self.logs, self.counts = _LOGGED in self._first, _COUNTED in self._first
        self._modules = [module for agent in agents for module in agent.modules()]
        self._attributes = self._plain_attributes()
        self._tried: set[tuple[int, str]] = set()
        theirs = (
            m for m in self._modules if type(m).__module__.partition(".")[0] not in ("torch", "border_hydra")
        )
        self.own_code = [vars(module).values() for module in theirs]  # live views of the user's own modules
        self._held: list[Any] = []

    def difference(self) -> str | None:
        """Two values that are in no buffer and differ, if there are any."""
        for agent in self._agents:
            for ours, theirs in zip_longest(self._first, _notes(agent, self._inputs)):
                if ours != theirs:
                    return f"{reprlib.repr(ours)} and {reprlib.repr(theirs)}".replace("'", "")
        return None

    def keeps_state(self) -> bool:
        """Whether the losses or acting set an attribute each time, which a compiled program would not."""
        before = [dict(vars(module)) for module in self._modules]
        _notes(self._agents[0], self._inputs)
        self._attributes = self._plain_attributes()
        after = ((self._modules[number], before[number], name) for number, name in self._attributes)
        return any(vars(module)[name] is not old.get(name) for module, old, name in after)

    def after_hook(self) -> str | None:
        """The same, if a member has set one of its plain attributes for the first time."""
        before, self._attributes = self._attributes, self._plain_attributes()
        new = {key for key, value in self._attributes.items() if before.get(key) != value} - self._tried
        self._tried |= new
        return self.difference() if new else None

    def before_update(self, number: int) -> str | None:
        """The same, for what a callback has set. Other values, such as globals, are seldom looked at."""
        if number >= 64 and (number.bit_count() == 1 or number % 4096 == 0):
            return self.difference()
        before, self._held = self._held, list(chain.from_iterable(self.own_code))
        same = len(before) == len(self._held) and all(map(operator.is_, before, self._held))
        return None if same else self.after_hook()

    def _plain_attributes(self) -> dict[Any, Any]:
        return {
            (number, name): id(value) if isinstance(value, Tensor) else value
            for number, module in enumerate(self._modules)
            for name, value in vars(module).items()
            if isinstance(value, int | float | Tensor)
        }


def _notes(agent: Agent, inputs: Tensors) -> list[Any]:
    spec, losses = agent.data_spec(), Losses(agent)
    weights = {name: tensor.detach() for name, tensor in (*agent.named_parameters(), *agent.named_buffers())}
    seen = blank(explore_layout(agent, 2), inputs["obs"].device)
    state = {name: seen[f"state/{name}"] for name in spec.state}
    mode = _Notes([*weights.values(), *inputs.values(), *seen.values()])

    def everything(agent: Agent, inputs: Tensors) -> Any:
        inputs = losses.scaled(inputs)
        results = [losses.in_update(i, phase, inputs) for i, phase in enumerate(agent.phases())]
        acted = acting.explore(
            agent, spec, seen["obs"], noise_of(seen), seen["env_steps"], state, seen.get("mask")
        )
        return results, vars(acted)

    vars(agent)["log"] = lambda *_, **__: mode.notes.append(_LOGGED)
    in_run = {name: getattr(agent, name) for name in ("loop", "trainer") if hasattr(agent, "loop")}
    for name, real in in_run.items():
        setattr(agent, name, _Watched(real, mode.notes))
    try:
        with torch.enable_grad(), mode:
            results = call_with(agent, everything, weights, inputs)
    except Exception as error:  # it may wait for a hook; if not, the first update reports it
        results = type(error).__name__
    finally:
        del vars(agent)["log"]
        for name, real in in_run.items():
            setattr(agent, name, real)
    mode.note(
        results, [phase.every for phase in agent.phases()], [target.every for target in agent.targets()]
    )
    return mode.notes
