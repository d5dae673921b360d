"""Chooses how the update runs: eagerly or compiled, and for how many members at a time."""

import logging
import math
from collections.abc import Callable
from functools import partial
from itertools import combinations
from operator import itemgetter
from typing import Literal

from border_hydra.agents.core.base import Agent, Phase, Tensors
from border_hydra.engine.backends.compilers import Call, Compiler, Setting, candidates, explain, tracing
from border_hydra.engine.backends.cpu import DenormalsFlushed, chunk_size
from border_hydra.engine.backends.eager import GradientHook, PlainUpdate
from border_hydra.engine.backends.inductor import compile_calls
from border_hydra.engine.backends.native import compile_members
from border_hydra.engine.optimizers import Stepper
from border_hydra.engine.update import Operands, Update
from border_hydra.engine.weights import Weights
from border_hydra.errors import InputError
from border_hydra.torch_internals import pytree

log = logging.getLogger("border_hydra")

Due = tuple[int, ...]  # the phases that one update runs


class _WhileLive:
    """A chunk's call. Once all its members have left, it repeats their last results and costs nothing."""

    def __init__(self, call: Call, members: range, retired: set[int]) -> None:
        self._call, self._members, self._retired = call, members, retired
        self._results: Tensors | None = None

    def __call__(self) -> Tensors:
        if self._results is None or not (self._retired and self._retired.issuperset(self._members)):
            self._results = self._call()
        return self._results


class Program:
    """For every set of phases that can fall due together, one call per chunk of members."""

    _calls: dict[Due, list[Call]]

    def __init__(
        self,
        agents: list[Agent],
        phases: list[list[Phase]],
        weights: Weights,
        steppers: list[Stepper],
        operands: Operands,
        compile: Setting | Literal["apart"],
        retired: set[int],
        hook: GradientHook | None,
    ) -> None:
        """With "apart", each member runs eagerly by its own code."""
        apart = compile == "apart"

        def chunks(compiled: bool) -> dict[int, Operands]:
            """Each chunk's rows, by its first member."""
            size = 1 if apart else len(agents) if operands.number.is_cuda else chunk_size(agents, compiled)
            return {
                i: pytree.tree_map(itemgetter(slice(i, i + size)), operands)
                for i in range(0, len(agents), size)
            }

        def eager(first: int, own: Operands) -> Callable[[Due], Tensors]:
            if apart or (own.number.is_cpu and len(own.number) == 1):
                return PlainUpdate(agents[first], phases[first], first, steppers, own, retired, hook)
            return partial(Update(agents[first], weights, steppers, own), operands=own)

        def while_live(calls: list[Call], sets: dict[int, Operands]) -> list[Call]:
            members = (range(first, first + len(own.number)) for first, own in sets.items())
            return [_WhileLive(call, own, retired) for call, own in zip(calls, members, strict=True)]

        def native() -> dict[Due, list[Call]]:
            update = Update(agents[0], weights, steppers, operands)
            first = next(iter(variants))
            return {
                due: [compile_members(partial(update, due), operands, retired, announce=due == first)]
                for due in variants
            }

        def inductor() -> dict[Due, list[Call]]:
            sets = chunks(compiled=True)
            update, rows = Update(agents[0], weights, steppers, sets[0]), list(sets.values())
            return {due: while_live(compile_calls(partial(update, due), rows), sets) for due in variants}

        self._periods = [phase.every for phase in agents[0].phases()]
        distinct = sorted(set(self._periods))
        self._always = tuple(range(len(self._periods))) if distinct == [1] else ()
        numbers = (math.lcm(*some) for n in range(len(distinct)) for some in combinations(distinct, n + 1))
        variants = dict.fromkeys(map(self.due, numbers))
        self._denormals_flushed = DenormalsFlushed()
        self.compiler: Compiler | None = None
        if compile != "apart":
            self._compile(compile, {"native": native, "inductor": inductor})
        if not self.compiler:
            sets = chunks(compiled=False)
            updates = [eager(first, own) for first, own in sets.items()]
            self._calls = {
                due: while_live([partial(each, due) for each in updates], sets) for due in variants
            }

    def _compile(self, setting: Setting, ways: dict[Compiler, Callable[[], dict[Due, list[Call]]]]) -> None:
        failure = None
        for compiler in candidates(setting):
            if compiler == "inductor":
                why = f", as {explain(failure)}" if failure else ""
                log.info(f"Compiling the update with Inductor{why}. The first time, this can take a minute.")
            try:
                with tracing():
                    self._calls, self.compiler = ways[compiler](), compiler
                return
            except Exception as error:  # the tracers and the compilers raise many types
                failure = error
        if failure is None:
            return
        reason = f"the update cannot be compiled: {explain(failure)}"
        if setting is True:
            raise InputError(f"compile=true, but {reason}. Set compile=false.") from failure
        if setting == "native":  # the run is short, so little is lost
            log.info(f"Running eagerly, as the native compiler cannot take the update: {explain(failure)}.")
        else:
            log.warning("Running eagerly, as %s.", reason)

    def due(self, number: int) -> Due:
        return self._always or tuple(i for i, every in enumerate(self._periods) if number % every == 0)

    def run(self, due: Due) -> list[Tensors]:
        """What the losses reported, chunk by chunk."""
        with self._denormals_flushed:
            return [call() for call in self._calls.get(due, ())]
