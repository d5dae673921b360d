"""Computes the `Derived` fields of a rollout, such as advantages, with the pure ones compiled."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import groupby

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Tensors
from border_hydra.agents.core.batch import batch_type
from border_hydra.buffers.spec import Arrays, DataSpec
from border_hydra.datasets.transitions import row_slices
from border_hydra.engine.acting import Operands
from border_hydra.engine.backends.compilers import explain, tracing
from border_hydra.engine.backends.cpu import one_thread
from border_hydra.engine.backends.native import NativeProgram, compile_members
from border_hydra.engine.inputs import Inputs, batch_layout
from border_hydra.engine.members import map_members
from border_hydra.engine.weights import Weights
from border_hydra.errors import InputError

log = logging.getLogger("border_hydra")

Names = tuple[str, ...]


def derive(spec: DataSpec, names: Names, agent: Agent, fields: Tensors) -> Tensors:
    """Compute these fields in order from a batch in the task's units. Each function sees those before it."""
    kind = batch_type(spec.added(agent.spaces))
    batch = agent.scaling.batch(kind(*(fields[name] for name in kind._fields)), spec.in_rewards)
    for name in names:
        values, shape = spec.computed[name].function(batch), tuple(fields[name].shape)
        if values.shape != shape:
            raise InputError(f"The derived field {name} has shape {tuple(values.shape)}, not {shape}.")
        batch = batch._replace(**{name: values.to(fields[name].dtype)})
    return {name: getattr(batch, name) for name in names}


class Derivation:
    """Fills the derived columns of each member's rollout. Fields that follow each other share their work."""

    def __init__(self, agents: Sequence[Agent], weights: Weights, native: bool) -> None:
        self._agents, self._weights, self._native = agents, weights, native
        self._specs = [agent.data_spec() for agent in agents]
        self._programs: dict[Names, tuple[NativeProgram, Inputs] | None] = {}

    def __call__(self, member: int, names: Names, by_step: Arrays) -> None:
        """Fill these columns of a rollout, whose arrays lead with (steps, environments)."""
        how = self._specs[member].computed
        rows = {name: each.reshape(-1, *each.shape[2:]) for name, each in by_step.items()}
        for (by_row, pure), run in groupby(names, lambda name: (how[name].by_row, how[name].pure)):
            together = tuple(run)
            if not by_row:
                with one_thread(self._native):  # or sums would round by the number of threads
                    self._eagerly(member, together, by_step)
            elif pure and self._native and (compiled := self._compiled(together)):
                _in_batches(*compiled, member, rows)
            else:
                for part in row_slices(rows["obs"]):
                    self._eagerly(member, together, {name: each[part] for name, each in rows.items()})

    def _eagerly(self, member: int, names: Names, columns: Arrays) -> None:
        device = self._weights.flats[0].device
        # Copies, since a function that is not pure may write to its batch.
        fields = {name: torch.from_numpy(each).to(device, copy=True) for name, each in columns.items()}
        with torch.no_grad():
            for name, values in derive(self._specs[member], names, self._agents[member], fields).items():
                columns[name][...] = values.cpu().numpy()

    def _compiled(self, names: Names) -> tuple[NativeProgram, Inputs] | None:
        if names not in self._programs:
            first, weights = self._agents[0], self._weights
            inputs = Inputs(batch_layout(first, first.config.batch_size), torch.device("cpu"), weights.size)
            operands = Operands(weights.flats, weights.buffers, inputs.tensors)
            try:
                with tracing():
                    self._programs[names] = compile_members(partial(self._traced, names), operands), inputs
            except Exception as error:  # the tracer raises many types
                log.warning(f"Deriving {', '.join(names)} eagerly, as {explain(error)}.")
                self._programs[names] = None
        return self._programs[names]

    def _traced(self, names: Names, operands: Operands) -> dict[str, Tensor]:
        def of_member(agent: Agent, fields: Tensors) -> Tensors:
            return derive(agent.data_spec(), names, agent, fields)  # anew, for functions that hold a buffer

        with torch.no_grad():
            weights = self._weights.stacked(operands.flats) | operands.buffers
            return map_members(self._agents[0], of_member, weights, operands.inputs)


def _in_batches(program: NativeProgram, inputs: Inputs, member: int, rows: Arrays) -> None:
    """Run a program on a rollout's rows, one batch at a time."""
    read = {name: inputs.arrays[name][member] for name, t in inputs.tensors.items() if program.uses(t)}
    size = inputs.arrays["obs"].shape[1]
    results = {name: tensor[member].numpy() for name, tensor in program.results.items()}
    for start in range(0, len(rows["obs"]), size):
        for name, array in read.items():
            array[...] = rows[name][start : start + size]
        program.run_member(member)
        for name, values in results.items():
            rows[name][start : start + size] = values
