"""Runs the members' losses and acting once, to learn whether one traced program can stand for them.

It can if they change no Python state, if `guards.py` can watch all that they read, and if every member makes
the same calls of PyTorch: stacked members run the first one's code on each one's parameters and buffers.
"""

import random
import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from border_hydra.agents.core import acting
from border_hydra.agents.core.base import Agent, Tensors
from border_hydra.engine.backends.compilers import explain
from border_hydra.engine.derived import derive
from border_hydra.engine.guards.guards import Guards, Unguardable
from border_hydra.engine.inputs import explore_layout, noise_of, placeholder_inputs
from border_hydra.engine.losses import Losses
from border_hydra.errors import InputError
from border_hydra.torch_internals import pytree, unchecked_distributions

BUFFER_ADVICE = "; keep such a value in a buffer of self.scalar"


def why_not_traceable(agents: list[Agent], inputs: Tensors, guards: Guards) -> str | None:
    """Return why the agents must run eagerly, in words that follow "the agent", or None if they need not.

    It fills the guards, and undoes whatever the agents' code changes.
    """
    notes: list[list[Any]] = []
    reason = None
    try:
        with _refusing_global_draws(), unchecked_distributions():
            for agent in agents:
                # Members with the same calls have entered the same functions, unless these are the user's.
                record = not notes or guards.saw_user_code
                notes.append(_run_once(agent, inputs, guards if record else None))
    except Unguardable as cause:
        reason = str(cause)
    except InputError:
        raise
    except Exception as error:  # a hook may yet set what it needs; if not, the first update raises it
        reason = f"fails before training: {explain(error)}"
    per_agent, shared = guards.per_agent.changed(), guards.shared.changed()
    guards.per_agent.restore()
    guards.shared.restore()
    if shared and len(agents) > 1:
        raise shared_state_error(shared)
    if changed := per_agent or shared:
        return f"changes {changed} in a loss or in acting; return such a value in Loss.buffers"
    return reason or _difference(notes)


def shared_state_error(name: str) -> InputError:
    return InputError(
        f"The agent changes {name}, which its losses read and all members of a pack would share. Keep it on "
        "the agent, or train the runs apart: without n_seeds, and not with hydra/launcher=packed."
    )


def _difference(notes: list[list[Any]]) -> str | None:
    """Describe the first value in which a member's calls differ from the first member's, if any."""
    for other in notes[1:]:
        for ours, theirs in zip_longest(notes[0], other):
            if ours != theirs:
                values = f"{reprlib.repr(ours)} and {reprlib.repr(theirs)}".replace("'", "")
                return f"uses a value that differs between members ({values}){BUFFER_ADVICE}"
    return None


@contextmanager
def _refusing_global_draws() -> Iterator[None]:
    """Restore the global random generators afterwards, and raise `Unguardable` if any was drawn from."""

    def states() -> tuple[Any, ...]:
        return random.getstate(), np.random.get_state(), torch.get_rng_state()

    before = states()
    try:
        yield
    finally:
        after = states()
        random.setstate(before[0])
        np.random.set_state(before[1])
        torch.set_rng_state(before[2])
    leaves = zip(pytree.tree_leaves(before[1:]), pytree.tree_leaves(after[1:]), strict=True)
    if before[0] != after[0] or not all(np.array_equal(old, new) for old, new in leaves):
        raise Unguardable("draws from a global random generator; use the noise that it is given")


def _run_once(agent: Agent, inputs: Tensors, guards: Guards | None) -> list[Any]:
    """Run every loss, `explore` and the pure derived fields, and record their calls of PyTorch."""
    spec, losses = agent.data_spec(), Losses(agent)
    tensors = [*agent.parameters(), *agent.buffers()]
    kept = [tensor.detach().clone() for tensor in tensors]
    seen = placeholder_inputs(explore_layout(agent, 2), inputs["obs"].device)
    state = {name: seen[f"state/{name}"] for name in spec.state}
    mode, phases = _CallRecorder([*tensors, *inputs.values(), *seen.values()]), agent.phases()
    pure = {name: how.function for name, how in spec.computed.items() if how.pure and how.by_row}
    functions = [*((phase.name, phase.loss) for phase in phases), *pure.items()]
    try:
        with guards.recording(functions) if guards else nullcontext(), torch.enable_grad():
            with mode:
                scaled = losses.scaled(inputs)
                results = [losses.in_update(index, phase, scaled) for index, phase in enumerate(phases)]
                derived = derive(spec, tuple(pure), agent, inputs) if pure else {}
                acted = acting.explore(
                    agent, spec, seen["obs"], noise_of(seen), seen["env_steps"], state, seen.get("mask")
                )
            if guards and guards.saw_user_code:  # the user's `backward` methods read Python values too
                _differentiate([next(iter(each.values())) for each in results], tensors)
    finally:
        for tensor, value in zip(tensors, kept, strict=True):
            tensor.detach().copy_(value)
    mode.note(results, derived, vars(acted))
    mode.note([each.every for each in phases], [each.every for each in agent.targets()])
    return mode.notes


def _differentiate(losses: list[Tensor], tensors: list[Tensor]) -> None:
    with torch.autograd.set_multithreading_enabled(False):  # only this thread is traced
        for loss in losses:
            if loss.requires_grad:
                trained = [tensor for tensor in tensors if tensor.requires_grad]
                torch.autograd.grad(loss, trained, allow_unused=True, retain_graph=True)


class _CallRecorder(TorchFunctionMode):
    """Records every PyTorch call and its arguments: a tensor by its origin if known, else by its values."""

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
