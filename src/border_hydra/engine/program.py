"""Chooses how the update runs: eagerly or compiled, and for how many members at a time."""

import logging
import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import combinations
from operator import itemgetter

from torch import Tensor

from border_hydra.agents.core.base import Agent, Phase, Tensors
from border_hydra.engine.backends.compilers import (
    Call,
    Compiler,
    CompileSetting,
    candidates,
    explain,
    tracing,
)
from border_hydra.engine.backends.cpu import DenormalsFlushed, chunk_size
from border_hydra.engine.backends.eager import GradientHook, MemberUpdate
from border_hydra.engine.backends.inductor import compile_calls
from border_hydra.engine.backends.native import NativeProgram, compile_members
from border_hydra.engine.optimizers import PackOptimizer
from border_hydra.engine.update import Operands, Update
from border_hydra.engine.weights import Weights
from border_hydra.errors import InputError
from border_hydra.torch_internals import pytree

log = logging.getLogger("border_hydra")

Due = tuple[int, ...]  # the phases that one update runs
Calls = dict[Due, list[Call]]  # for each set of phases, one call per chunk


class _SkipWhenRetired:
    """Wraps a chunk's call, and returns its last results without running it once all its members retire."""

    def __init__(self, call: Call, members: range, retired: set[int]) -> None:
        self._call, self._members, self._retired = call, members, retired
        self._results: Tensors | None = None

    def __call__(self) -> Tensors:
        if self._results is None or not (self._retired and self._retired.issuperset(self._members)):
            self._results = self._call()
        return self._results


class Program:
    """Holds the update in runnable form, once for each set of phases that can fall due together.

    A pack may be split into chunks, which are consecutive members that one call updates. With `separately`,
    nothing is compiled or stacked, and each member runs its own agent's code. `phases` has a list per member.
    """

    def __init__(
        self,
        agents: list[Agent],
        phases: list[list[Phase]],
        weights: Weights,
        optimizers: list[PackOptimizer],
        operands: Operands,
        compile: CompileSetting,
        separately: bool,
        retired: set[int],
        hook: GradientHook | None,
    ) -> None:
        self._agents, self._weights, self._optimizers = agents, weights, optimizers
        self._operands, self._retired = operands, retired
        self._periods = [phase.every for phase in agents[0].phases()]
        distinct = sorted(set(self._periods))
        self._always = tuple(range(len(self._periods))) if distinct == [1] else ()
        numbers = (math.lcm(*some) for n in range(len(distinct)) for some in combinations(distinct, n + 1))
        self._variants = list(dict.fromkeys(map(self.due, numbers)))
        self._denormals_flushed = DenormalsFlushed()
        self.compiler: Compiler | None = None
        compiled = None if separately else self._compile(compile)
        self._calls = self._eager(phases, separately, hook) if compiled is None else compiled
        calls = (call for each in self._calls.values() for call in each)
        self._native_programs = [call for call in calls if isinstance(call, NativeProgram)]
        self._flushes_itself = self.compiler == "native" and not any(
            program.calls_torch for program in self._native_programs
        )

    def uses(self, operand: Tensor) -> bool:
        """Tell whether any update may read or write this operand."""
        return self.compiler != "native" or any(program.uses(operand) for program in self._native_programs)

    def due(self, number: int) -> Due:
        """Return the phases that run at the update with this number, counted from 1."""
        return self._always or tuple(i for i, every in enumerate(self._periods) if number % every == 0)

    def run(self, due: Due) -> list[Tensors]:
        """Run these phases for all members, and return each chunk's losses and metrics."""
        if self._flushes_itself:
            return [call() for call in self._calls.get(due, ())]
        with self._denormals_flushed:
            return [call() for call in self._calls.get(due, ())]

    def _compile(self, setting: CompileSetting) -> Calls | None:
        """Try each compiler that the setting allows. If all fail, say why and return None, or raise."""
        failure = None
        for compiler in candidates(setting):
            if compiler == "inductor":
                why = f", as {explain(failure)}" if failure else ""
                log.info(f"Compiling the update with Inductor{why}. The first time, this can take a minute.")
            try:
                with tracing():
                    calls = self._native() if compiler == "native" else self._inductor()
            except Exception as error:  # the tracers and the compilers raise many types
                failure = error
            else:
                self.compiler = compiler
                return calls
        if failure is None:
            return None
        reason = f"the update cannot be compiled: {explain(failure)}"
        if setting is True:
            raise InputError(f"compile=true, but {reason}. Set compile=false.") from failure
        if setting == "native":  # the run is short, so little is lost
            log.info(f"Running eagerly, as the native compiler cannot take the update: {explain(failure)}.")
        else:
            log.warning("Running eagerly, as %s.", reason)
        return None

    def _native(self) -> Calls:
        update = Update(self._agents[0], self._weights, self._optimizers, self._operands)
        return {
            due: [compile_members(partial(update, due), self._operands, self._retired, announce=i == 0)]
            for i, due in enumerate(self._variants)
        }

    def _inductor(self) -> Calls:
        chunks = self._chunks(self._chunk_size(compiled=True))
        rows = list(chunks.values())
        update = Update(self._agents[0], self._weights, self._optimizers, rows[0])
        return {
            due: self._skip_retired(compile_calls(partial(update, due), rows), chunks)
            for due in self._variants
        }

    def _eager(self, phases: list[list[Phase]], separately: bool, hook: GradientHook | None) -> Calls:
        chunks = self._chunks(1 if separately else self._chunk_size(compiled=False))
        updates: list[Callable[[Due], Tensors]] = []
        for members, rows in chunks.items():
            first = members[0]
            agent = self._agents[first]
            if separately or (rows.number.is_cpu and len(members) == 1):
                updates.append(
                    MemberUpdate(agent, phases[first], first, self._optimizers, rows, self._retired, hook)
                )
            else:
                updates.append(partial(Update(agent, self._weights, self._optimizers, rows), operands=rows))
        return {
            due: self._skip_retired([partial(update, due) for update in updates], chunks)
            for due in self._variants
        }

    def _chunk_size(self, compiled: bool) -> int:
        return len(self._agents) if self._operands.number.is_cuda else chunk_size(self._agents, compiled)

    def _chunks(self, size: int) -> dict[range, Operands]:
        """Split the pack into chunks of this size, and map each one's members to their rows."""
        members = range(len(self._agents))
        parts = [slice(first, first + size) for first in members[::size]]
        return {members[part]: pytree.tree_map(itemgetter(part), self._operands) for part in parts}

    def _skip_retired(self, calls: list[Call], chunks: Iterable[range]) -> list[Call]:
        return [_SkipWhenRetired(call, each, self._retired) for call, each in zip(calls, chunks, strict=True)]
