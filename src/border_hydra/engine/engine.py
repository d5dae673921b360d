"""Trains the members of one pack and computes their actions. A single run is a pack of one."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Tensors
from border_hydra.agents.core.scalars import Scalars
from border_hydra.buffers.spec import Arrays
from border_hydra.engine.acting import Exploration
from border_hydra.engine.backends.compilers import Compiler, CompileSetting
from border_hydra.engine.backends.eager import GradientHook
from border_hydra.engine.derived import Derivation
from border_hydra.engine.guards.dry_run import BUFFER_ADVICE, shared_state_error, why_not_traceable
from border_hydra.engine.guards.guards import Guards
from border_hydra.engine.guards.rebinding import Bindings
from border_hydra.engine.inputs import Inputs, NoiseDraws, batch_layout, noise_layout, placeholder_inputs
from border_hydra.engine.losses import Losses
from border_hydra.engine.metrics import Metrics
from border_hydra.engine.optimizers import MOMENTS, PackOptimizer, pack_optimizers
from border_hydra.engine.program import Program
from border_hydra.engine.targets import SoftUpdate
from border_hydra.engine.update import Operands
from border_hydra.engine.weights import Weights
from border_hydra.errors import InputError
from border_hydra.optimizer import Coefficients
from border_hydra.schedule import follow_schedule, has_schedule

log = logging.getLogger("border_hydra")


class Engine:
    """Owns the members' weights and optimizer state, and runs their updates.

    The parameters of `agents[i]` become views of row i of the shared storage. Call `bind` once. Then, for
    each update, fill `batches` and call `update` and `soft_update`. `stacked_batches` are the same arrays
    with a leading axis of members.
    """

    def __init__(self, agents: list[Agent], device: str, compile: CompileSetting) -> None:
        first = agents[0]
        self.agents = agents
        self.device = torch.device(device)
        self.compiler: Compiler | None = None
        self.compiled = False
        self.on_going_eager: Callable[[], None] = lambda: None
        self._compile = compile
        self._retired: set[int] = set()
        self._weights = Weights(agents, self.device)
        self._phases = first.phases()
        self._soft_updates = [SoftUpdate(first, target, self._weights) for target in first.targets()]

        size, batch_size = len(agents), first.config.batch_size
        fields = batch_layout(first, batch_size)
        noise = {f"noise/{name}": each for name, each in first.update_noise().items()}
        self._layout = fields | noise_layout(noise, batch_size)
        layer_noise = Losses(first).layer_noise(placeholder_inputs(self._layout, device))
        for phase_noise in layer_noise:
            self._layout |= noise_layout(phase_noise, batch_size)

        n_groups = sum(len(phase.groups) for phase in self._phases)
        coefficients = (len(Coefficients._fields), 1), torch.float32
        extra = {f"step/{i}": coefficients for i in range(n_groups)} | {"number": ((), torch.int64)}
        self._inputs = Inputs(self._layout | extra, self.device, size)
        arrays = self._inputs.arrays
        arrays["steps"].fill(1)
        arrays["weight"].fill(1)
        self._draw_noise = NoiseDraws(noise, self._inputs, self._retired)
        self._draw_for_layers = [NoiseDraws(each, self._inputs, self._retired) for each in layer_noise]
        self._coefficients = [arrays[f"step/{i}"].data for i in range(n_groups)]
        self.stacked_batches = {name: arrays[name] for name in fields}
        self.batches = [{name: arrays[name][member] for name in fields} for member in range(size)]
        self.batches_read = list(self.batches)  # without the fields that a compiled update never reads

        self._metrics = Metrics([phase.name for phase in self._phases], size, self.device)
        self.shared_names = self._metrics.shared_names
        self._optimizers: list[PackOptimizer] = []
        self._scheduled: list[torch.optim.Optimizer] = []
        self.scalars = [Scalars(agent) for agent in agents]
        self._bindings = [Bindings(agent) for agent in agents]
        self._has_user_code = True  # whether the user's code may run between any two of our calls
        self._guards: Guards | None = None
        self._separately = False  # whether each member runs eagerly, with its own agent's code
        self._explorations: dict[int, Exploration] = {}

    def bind(
        self,
        optimizers: Sequence[Sequence[torch.optim.Optimizer]],
        hook: GradientHook | None = None,
        eager_because: str | None = None,
        has_hooks: bool = True,
    ) -> None:
        """Take over each member's optimizers, and compile the update if that was asked for and is possible.

        `eager_because` gives a reason to run the members eagerly and one at a time, and a `hook` needs one.
        With `has_hooks=False`, the caller undertakes to call `follow_changes` after any of the user's hooks.
        That saves checks in every update.
        """
        self.follow_changes()
        self._optimizers = pack_optimizers(self.agents, optimizers, self._weights)
        self._scheduled = [each for of_member in optimizers for each in of_member if has_schedule(each)]
        self._hook = hook
        self._member_phases = [agent.phases() for agent in self.agents]
        self._has_user_code = has_hooks
        if len(self.agents) > 1 or self._compile:
            self._guards = Guards(self.agents)
            if cause := why_not_traceable(
                self.agents, placeholder_inputs(self._layout, self.device), self._guards
            ):
                eager_because = eager_because or f"the agent {cause}"
            self._has_user_code |= self._guards.saw_user_code
        if other := next((each.per_member[0] for each in self._optimizers if not each.stacked), None):
            eager_because = eager_because or f"the optimizer {type(other).__name__} takes its own steps"
            self._has_user_code = True
        self._choose_program(eager_because)

    def _restore_bindings(self) -> None:
        for bindings in self._bindings:
            bindings.restore()

    def follow_changes(self, by_members: bool = False) -> None:
        """Take account of what the user's code has changed, and go on eagerly if the program is now stale.

        `by_members` says that the agents' own hooks have just run, which may not change what a pack shares.
        """
        self._restore_bindings()
        if not (guards := self._guards):
            return
        if (shared := guards.shared.changed()) and len(self.agents) > 1:
            if by_members:
                raise shared_state_error(shared)
            guards.shared.renew()
        if self._separately:
            return
        if name := shared or guards.per_agent.changed():
            self._choose_program(f"the agent reads {name}, which has changed{BUFFER_ADVICE}")
        elif any(bindings.has_gradient_hooks for bindings in self._bindings):
            self._choose_program("a parameter has a hook on its gradient")
        if self._separately:
            self.on_going_eager()

    def _choose_program(self, eager_because: str | None) -> None:
        """Build the update: compiled and stacked where possible, unless there is a reason to be eager."""
        self._separately = eager_because is not None
        if self._separately and len(self.agents) == 1:
            self._guards = None
        if eager_because:
            level = logging.WARNING if self._compile or len(self.agents) > 1 else logging.INFO
            how = "eagerly, one member at a time" if len(self.agents) > 1 else "eagerly"
            log.log(level, f"Running {how}, as {eager_because}.")
        tensors = self._inputs.tensors
        operands = Operands(
            self._weights.flats,
            self._weights.buffers,
            [each.moments for each in self._optimizers],
            [tensors[f"step/{i}"] for i in range(len(self._optimizers))],
            {name: tensors[name] for name in self._layout},
            tensors["number"],
            self._metrics.first_bad,
        )
        self._program = Program(
            self.agents,
            self._member_phases,
            self._weights,
            self._optimizers,
            operands,
            self._compile,
            self._separately,
            self._retired,
            self._hook,
        )
        self.compiler = self._program.compiler
        self.compiled = self.compiler is not None
        self._explorations.clear()
        self._derivation = Derivation(self.agents, self._weights, self.compiler == "native")
        # The user's code may read any field, or make the update eager after its batch was sampled.
        read = [
            name for name in self.stacked_batches if self._has_user_code or self._program.uses(tensors[name])
        ]
        self.batches_read[:] = [{name: batch[name] for name in read} for batch in self.batches]
        for soft_update in self._soft_updates:
            soft_update.choose_backend(self.compiler == "native", self._retired)

    def hand_over_observations(self) -> tuple[Tensor, Tensor]:
        """Return the update's `obs` and `next_obs` on the device, which the caller must fill from now on."""
        self._inputs.stop_sending_through("next_obs")
        return self._inputs.tensors["obs"], self._inputs.tensors["next_obs"]

    def follow_schedules(self, opt_steps: int) -> None:
        """Set the learning rates for the next opt, after `opt_steps` complete ones."""
        for optimizer in self._scheduled:
            follow_schedule(optimizer, opt_steps)

    def update(self, number: int, rngs: list[np.random.Generator]) -> None:
        """Run the phases that are due on `batches` at this update, counted from 1."""
        if self._has_user_code:
            self.follow_changes()
        due = self._program.due(number)
        self._draw_noise(rngs)
        for phase in due if self._draw_for_layers else ():
            self._draw_for_layers[phase](rngs)
        self._inputs.arrays["number"].fill(number)
        for optimizer, coefficients in zip(self._optimizers, self._coefficients, strict=True):
            if optimizer.phase in due:
                optimizer.advance(coefficients, self._retired)
        self._inputs.send()
        self._metrics.add(due, self._program.run(due))

    def soft_update(self, number: int, ended_opt: int | None) -> None:
        """Move the targets that are due after this update. `ended_opt` is the opt that it ended, if any."""
        if self._has_user_code:
            self._restore_bindings()
        for soft_update in self._soft_updates:
            soft_update(number, ended_opt)

    def retire(self, member: int) -> None:
        """Leave this member's trained parameters as they are from now on."""
        self._retired.add(member)

    def lent(self, member: int) -> AbstractContextManager[None]:
        """Let the user's code take apart the networks of a member that is about to retire."""
        return self._bindings[member].lent()

    def metrics(self) -> list[dict[str, float]]:
        """Return each member's latest losses and metrics."""
        return [self._metrics.named(values) for values in self._metrics.values()]

    def priorities(self) -> np.ndarray | None:
        """Return the last update's absolute errors, (members, batch size), if a loss gave any."""
        return self._metrics.priorities()

    def diverged(self) -> dict[int, tuple[str, int]]:
        """Map each member that has had a non-finite loss to the first such phase and update."""
        return self._metrics.diverged()

    def explore(
        self,
        obs: np.ndarray,
        state: Arrays,
        rngs: list[np.random.Generator],
        env_steps: int,
        masks: np.ndarray | None = None,
    ) -> Arrays:
        """Return the exploring `action`, its extras and the next state, for `obs` of (members, n, ...)."""
        if self._has_user_code:
            self.follow_changes()
        n_obs = obs.shape[1]
        if n_obs not in self._explorations:
            self._explorations[n_obs] = Exploration(
                self.agents, self._weights, n_obs, self.compiler, self._separately, self._retired
            )
        return self._explorations[n_obs](obs, state, rngs, env_steps, masks)

    def derive(self, member: int, names: tuple[str, ...], rollout: Arrays) -> None:
        """Fill these `Derived` fields of a member's rollout, whose arrays lead with (steps, environments)."""
        if self._has_user_code:
            self.follow_changes()
        self._derivation(member, names, rollout)

    def losses(self, member: int, batch: Arrays, rng: np.random.Generator) -> dict[str, float]:
        """Compute one member's losses and metrics on a batch of any size, without training on it."""
        agent, size = self.agents[member], len(batch["obs"])
        noise = {f"noise/{name}": each.draw(rng, size) for name, each in agent.update_noise().items()}
        inputs = {name: torch.tensor(values, device=self.device) for name, values in (batch | noise).items()}
        losses = Losses(agent)
        with torch.no_grad():
            inputs = losses.scaled(inputs)
            results = [losses.call_loss(i, phase, inputs) for i, phase in enumerate(agent.phases())]
        # Keys that start with a slash hold priorities and the like, which are not metrics.
        values = {key: float(value) for each in results for key, value in each.items() if key[0] != "/"}
        return self._metrics.named(values)

    def last_inputs(self, member: int) -> Tensors:
        """Return the batch and the noise of this member's last update."""
        return {name: self._inputs.tensors[name][member] for name in self._layout}

    def state_dict(self, member: int) -> dict[str, Any]:
        self._restore_bindings()
        values = self._metrics.values()[member]
        return {
            "tensors": {name: tensor.cpu().numpy() for name, tensor in self._tensors(member).items()},
            "changed_buffers": {name: t.numpy() for name, t in self.scalars[member].changed().items()},
            "optimizers": [each.state_dict(member) for each in self._optimizers],
            "metric_keys": list(values),
            "metric_values": np.array(list(values.values())),  # an array, as JSON has no NaN
        }

    def load_state_dict(self, member: int, state: dict[str, Any]) -> None:
        self._restore_bindings()
        tensors, saved = self._tensors(member), state["tensors"]
        for name in sorted(tensors.keys() | saved.keys()):
            found, needed = (tuple(each[name].shape) if name in each else None for each in (saved, tensors))
            if found != needed:
                raise InputError(
                    f"The checkpoint does not fit the agent: {name} has shape {found} there and {needed} "
                    "here. Resume with the config that the run was started with."
                )
        for name, tensor in tensors.items():
            tensor.copy_(torch.tensor(saved[name]))
        self.scalars[member].load({name: torch.tensor(v) for name, v in state["changed_buffers"].items()})
        for optimizer, stored in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(member, stored)
        values = zip(state["metric_keys"], state["metric_values"].tolist(), strict=True)
        self._metrics.restore(member, dict(values))

    def _tensors(self, member: int) -> Tensors:
        """Return every tensor that an update changes. Hyperparameters come from the config instead."""
        tensors = {f"weights.{name}": t for name, t in self.agents[member].state_dict().items()}
        for i, optimizer in enumerate(self._optimizers):
            for name, moment in zip(MOMENTS, optimizer.moments, strict=False):  # none unless it is stacked
                tensors[f"{name}.{i}"] = moment[member]
        for i, numbers in enumerate(self._metrics.first_bad):
            tensors[f"first_bad.{i}"] = numbers[member : member + 1]
        return tensors
