"""Trains and runs the members of one pack; a single run is a pack of one."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Tensors
from border_hydra.agents.core.scalars import Scalars
from border_hydra.buffers.spec import Arrays
from border_hydra.engine.acting import Exploration
from border_hydra.engine.backends.compilers import Compiler, Setting
from border_hydra.engine.backends.eager import GradientHook
from border_hydra.engine.guards.guards import Guards
from border_hydra.engine.guards.rebinding import Bindings
from border_hydra.engine.guards.trial import IN_A_BUFFER, shared_by_members, why_not_traceable
from border_hydra.engine.inputs import Inputs, NoiseDraws, batch_layout, blank, noise_layout
from border_hydra.engine.losses import Losses
from border_hydra.engine.metrics import Reports
from border_hydra.engine.optimizers import MOMENTS, Stepper, make_steppers
from border_hydra.engine.program import Program
from border_hydra.engine.targets import SoftUpdate
from border_hydra.engine.update import Operands
from border_hydra.engine.weights import Weights
from border_hydra.errors import InputError
from border_hydra.optimizer import Coefficients
from border_hydra.schedule import follow_schedule, has_schedule

log = logging.getLogger("border_hydra")


class Engine:
    """Owns the members' weights and optimizer state; `agents[i]`'s parameters are views of member i's."""

    def __init__(self, agents: list[Agent], device: str, compile: Setting) -> None:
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
        of_layers = Losses(first).layer_noise(blank(self._layout, device))
        for of_phase in of_layers:
            self._layout |= noise_layout(of_phase, batch_size)

        n_groups = sum(len(phase.groups) for phase in self._phases)
        coefficients = (len(Coefficients._fields), 1), torch.float32
        extra = {f"step/{i}": coefficients for i in range(n_groups)} | {"number": ((), torch.int64)}
        self._inputs = Inputs(self._layout | extra, self.device, size)
        arrays = self._inputs.arrays
        arrays["steps"].fill(1)
        arrays["weight"].fill(1)
        self._draw_noise = NoiseDraws(noise, self._inputs, self._retired)
        self._draw_for_layers = [NoiseDraws(each, self._inputs, self._retired) for each in of_layers]
        self._coefficients = [arrays[f"step/{i}"].reshape(-1) for i in range(n_groups)]
        self.stacked_batches = {name: arrays[name] for name in fields}
        self.batches = [{name: arrays[name][member] for name in fields} for member in range(size)]

        self._reports = Reports([phase.name for phase in self._phases], size, self.device)
        self.shared_names = self._reports.shared
        self._steppers: list[Stepper] = []
        self._scheduled: list[torch.optim.Optimizer] = []
        self.scalars = [Scalars(agent) for agent in agents]
        self._bindings = [Bindings(agent) for agent in agents]
        self._watching = True  # whether code of the user's own runs during training
        self._guards: Guards | None = None
        self._apart = False  # whether each member runs eagerly, by its own code
        self._explorations: dict[int, Exploration] = {}

    def bind(
        self,
        optimizers: Sequence[Sequence[torch.optim.Optimizer]],
        hook: GradientHook | None = None,
        eager_because: str | None = None,
        has_hooks: bool = True,
    ) -> None:
        """Take over each member's optimizers, and compile the update if that was asked for and can be.

        With `eager_because`, which a `hook` needs, members run eagerly and one at a time.
        `has_hooks` is false where no hook or callback is the user's.
        """
        self.follow_changes()
        self._steppers = make_steppers(self.agents, optimizers, self._weights)
        self._scheduled = [each for own in optimizers for each in own if has_schedule(each)]
        self._hook = hook
        self._own_phases = [agent.phases() for agent in self.agents]
        if len(self.agents) > 1 or self._compile:
            self._guards = Guards(self.agents)
            if cause := why_not_traceable(self.agents, blank(self._layout, self.device), self._guards):
                eager_because = eager_because or f"the agent {cause}"
            self._watching = has_hooks or self._guards.saw_own_code
        else:
            self._watching = has_hooks
        other = next((stepper.optimizers[0] for stepper in self._steppers if not stepper.stacked), None)
        own_steps = other and f"the optimizer {type(other).__name__} takes its own steps"
        self._choose_program(eager_because or own_steps)

    def restore_bindings(self) -> None:
        for bindings in self._bindings if self._watching else ():
            bindings.restore()

    def follow_changes(self, by_members: bool = False) -> None:
        """Follow what hooks have done to the agents. `by_members` says that it was the agents' own hooks."""
        self.restore_bindings()
        if not (self._watching and (guards := self._guards)):
            return
        if (shared := guards.shared.changed()) and len(self.agents) > 1:
            if by_members:
                raise shared_by_members(shared)
            guards.shared.renew()
        if self._apart:
            return
        if name := shared or guards.own.changed():
            self._choose_program(f"the agent reads {name}, which has changed{IN_A_BUFFER}")
        elif any(bindings.has_gradient_hooks for bindings in self._bindings):
            self._choose_program("a parameter has a hook on its gradient")
        if self._apart:
            self.on_going_eager()

    def _choose_program(self, reason: str | None) -> None:
        self._apart = reason is not None
        if self._apart and len(self.agents) == 1:
            self._guards = None
        if reason:
            slower = self._compile or len(self.agents) > 1
            how = "eagerly, one member at a time" if len(self.agents) > 1 else "eagerly"
            log.log(logging.WARNING if slower else logging.INFO, f"Running {how}, as {reason}.")
        tensors = self._inputs.tensors
        own = Operands(
            self._weights.blocks,
            self._weights.buffers,
            [stepper.moments for stepper in self._steppers],
            [tensors[f"step/{i}"] for i in range(len(self._steppers))],
            {name: tensors[name] for name in self._layout},
            tensors["number"],
            self._reports.first_bad,
        )
        way: Any = "apart" if reason else self._compile
        self._program = Program(
            self.agents, self._own_phases, self._weights, self._steppers, own, way, self._retired, self._hook
        )
        self.compiler = self._program.compiler
        self.compiled = self.compiler is not None
        self._explorations.clear()
        for soft_update in self._soft_updates:
            soft_update.follow(self.compiler == "native", self._retired)

    def hand_over_observations(self) -> tuple[Tensor, Tensor]:
        """The update's `obs` and `next_obs` on the device. The caller fills them from now on."""
        self._inputs.leave_out_through("next_obs")
        return self._inputs.tensors["obs"], self._inputs.tensors["next_obs"]

    def follow_schedules(self, opt_steps: int) -> None:
        """Set the rates for the opt that follows this many complete ones."""
        for optimizer in self._scheduled:
            follow_schedule(optimizer, opt_steps)

    def update(self, number: int, rngs: list[np.random.Generator]) -> None:
        """Run the phases that are due on `batches` at this update, counted from 1."""
        self.follow_changes()
        due = self._program.due(number)
        self._draw_noise(rngs)
        for phase in due if self._draw_for_layers else ():
            self._draw_for_layers[phase](rngs)
        self._inputs.arrays["number"].fill(number)
        for stepper, coefficients in zip(self._steppers, self._coefficients, strict=True):
            if stepper.phase in due:
                stepper.advance(coefficients, self._retired)
        self._inputs.send()
        self._reports.add(due, self._program.run(due))

    def soft_update(self, number: int, ended_opt: int | None) -> None:
        """Move the targets that are due after this update. `ended_opt` numbers the opt that it ended."""
        self.restore_bindings()
        for soft_update in self._soft_updates:
            soft_update(number, ended_opt)

    def retire(self, member: int) -> None:
        """Leave this member's trained parameters as they are from now on."""
        self._retired.add(member)

    def metrics(self) -> list[dict[str, float]]:
        """Each member's latest losses and metrics."""
        return [self._reports.named(values) for values in self._reports.values()]

    def priorities(self) -> np.ndarray | None:
        """The last update's absolute errors, (members, batch size), if a loss gave any."""
        return self._reports.priorities()

    def diverged(self) -> dict[int, tuple[str, int]]:
        """For each member that has had a loss that was not finite: the first such phase and update."""
        return self._reports.diverged()

    def explore(
        self,
        obs: np.ndarray,
        state: Arrays,
        rngs: list[np.random.Generator],
        env_steps: int,
        masks: np.ndarray | None = None,
    ) -> Arrays:
        """The `action`, the extras and the next state for observations of shape (members, n, ...)."""
        self.follow_changes()
        n_obs = obs.shape[1]
        if n_obs not in self._explorations:
            self._explorations[n_obs] = Exploration(
                self.agents, self._weights, n_obs, self.compiler, self._apart, self._retired
            )
        return self._explorations[n_obs](obs, state, rngs, env_steps, masks)

    def losses(self, member: int, batch: Arrays, rng: np.random.Generator) -> dict[str, float]:
        """One member's losses and metrics on a batch of any size, without a step."""
        agent, size = self.agents[member], len(batch["obs"])
        noise = {f"noise/{name}": each.draw(rng, size) for name, each in agent.update_noise().items()}
        inputs = {name: torch.tensor(values, device=self.device) for name, values in (batch | noise).items()}
        losses = Losses(agent)
        with torch.no_grad():
            inputs = losses.scaled(inputs)
            results = [losses.plain(index, phase, inputs) for index, phase in enumerate(agent.phases())]
        values = {key: float(value) for each in results for key, value in each.items() if key[0] != "/"}
        return self._reports.named(values)

    def state_dict(self, member: int) -> dict[str, Any]:
        self.restore_bindings()
        values = self._reports.values()[member]
        return {
            "tensors": {name: tensor.cpu().numpy() for name, tensor in self._tensors(member).items()},
            "changed_buffers": {name: t.numpy() for name, t in self.scalars[member].changed().items()},
            "optimizers": [stepper.state_dict(member) for stepper in self._steppers],
            "metric_keys": list(values),
            "metric_values": np.array(list(values.values())),  # an array, as JSON has no NaN
        }

    def load_state_dict(self, member: int, state: dict[str, Any]) -> None:
        self.restore_bindings()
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
        for stepper, own in zip(self._steppers, state["optimizers"], strict=True):
            stepper.load_state_dict(member, own)
        values = zip(state["metric_keys"], state["metric_values"].tolist(), strict=True)
        self._reports.restore(member, dict(values))

    def _tensors(self, member: int) -> Tensors:
        """All that an update changes. Hyperparameters are left out: they come from the config."""
        tensors = {f"weights.{name}": t for name, t in self.agents[member].state_dict().items()}
        for i, stepper in enumerate(self._steppers):
            tensors |= {f"{name}.{i}": m[member] for name, m in zip(MOMENTS, stepper.moments, strict=False)}
        for i, numbers in enumerate(self._reports.first_bad):
            tensors[f"first_bad.{i}"] = numbers[member : member + 1]
        return tensors
