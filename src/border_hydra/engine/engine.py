"""Trains and runs the members of one pack; a single run is a pack of one."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from border_hydra.agents.base import Agent, Batch, Tensors
from border_hydra.engine.acting import Exploration
from border_hydra.engine.inputs import Inputs, batch_layout, draw_noise, noise_layout
from border_hydra.engine.optimizers import MOMENTS, Stepper, make_steppers
from border_hydra.engine.program import Program
from border_hydra.engine.reports import Reports
from border_hydra.engine.targets import SoftUpdate
from border_hydra.engine.update import PRIORITIES, Operands, evaluate
from border_hydra.engine.weights import Weights
from border_hydra.errors import InputError
from border_hydra.optimizer import Coefficients


class Engine:
    """Owns the members' weights and optimizer state; `agents[i]`'s parameters are views of member i's."""

    def __init__(self, agents: list[Agent], device: str, compile: bool | Literal["auto"]) -> None:
        self.agents = agents
        self.device = torch.device(device)
        self.compiled = False
        self._compile = compile
        self._weights = Weights(agents, self.device)
        self._phases = agents[0].phases()
        self._soft_updates = [SoftUpdate(target, self._weights) for target in agents[0].targets()]
        self._noise = agents[0].update_noise()

        size, n_groups = len(agents), sum(len(phase.groups) for phase in self._phases)
        lead = size, agents[0].config.batch_size
        self._layout = batch_layout(agents[0].spaces, lead) | noise_layout(self._noise, lead)
        coefficients = (size, len(Coefficients._fields), 1), torch.float32
        extra = {f"step/{i}": coefficients for i in range(n_groups)} | {"number": ((size,), torch.int64)}
        self._inputs = Inputs(self._layout | extra, self.device)
        arrays = self._inputs.arrays
        arrays["steps"].fill(1)
        arrays["weight"].fill(1)
        self.batches = [{name: arrays[name][member] for name in Batch._fields} for member in range(size)]

        self._updates = 0
        self._reports = Reports([phase.name for phase in self._phases], size, self.device)
        self._steppers: list[Stepper] = []
        self._explorations: dict[int, Exploration] = {}

    def bind(self, optimizers: Sequence[torch.optim.Optimizer]) -> None:
        """Take over the first member's optimizers, and compile the update if that was asked for."""
        self._steppers = make_steppers(self.agents, optimizers, self._weights)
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
        self._program = Program(self.agents, self._weights, self._steppers, own, self._compile)
        self.compiled = self._program.compiled
        self._explorations.clear()

    def hand_over_observations(self) -> tuple[Tensor, Tensor]:
        """The update's `obs` and `next_obs` on the device. The caller fills them from now on."""
        self._inputs.leave_out_through("next_obs")
        return self._inputs.tensors["obs"], self._inputs.tensors["next_obs"]

    def update(self, rngs: list[np.random.Generator], opt_steps: int) -> None:
        """Run the phases that are due on `batches`. `opt_steps` opts are complete."""
        self._updates += 1
        due = self._program.due(self._updates)
        arrays = self._inputs.arrays
        draw_noise(self._noise, self._inputs, rngs)
        arrays["number"].fill(self._updates)
        for i, stepper in enumerate(self._steppers):
            if stepper.phase in due:
                stepper.advance(opt_steps, arrays[f"step/{i}"])
        self._inputs.send()
        self._reports.add(due, self._program.run(due))

    def soft_update(self, ended_opt: int | None) -> None:
        """Move the targets that are due. `ended_opt` numbers the opt that the last update ended, if any."""
        for soft_update in self._soft_updates:
            soft_update(self._updates, ended_opt)

    def metrics(self) -> list[dict[str, float]]:
        """Each member's latest losses and metrics."""
        return self._reports.metrics()

    def priorities(self) -> np.ndarray | None:
        """The last update's absolute errors, (members, batch size), if a loss gave any."""
        return self._reports.priorities()

    def diverged(self) -> dict[int, tuple[str, int]]:
        """For each member that has had a loss that was not finite: the first such phase and update."""
        return self._reports.diverged()

    def explore(self, obs: np.ndarray, rngs: list[np.random.Generator], env_steps: int) -> np.ndarray:
        """Training actions for observations of shape (members, n, ...)."""
        n_obs = obs.shape[1]
        if n_obs not in self._explorations:
            agent = self.agents[0]
            self._explorations[n_obs] = Exploration(agent, self._weights, n_obs, self.device, self.compiled)
        return _to_array(self._explorations[n_obs](obs, rngs, env_steps))

    def act(self, member: int, obs: np.ndarray) -> np.ndarray:
        """One member's deterministic actions."""
        with torch.no_grad():
            return _to_array(self.agents[member].act(torch.tensor(obs, device=self.device)))

    def losses(self, member: int, batch: dict[str, np.ndarray], rng: np.random.Generator) -> dict[str, float]:
        """One member's losses and metrics on a batch of any size, without a step."""
        agent, lead = self.agents[member], (1, len(batch["obs"]))
        inputs = Inputs(batch_layout(agent.spaces, lead) | noise_layout(self._noise, lead), self.device)
        for name, values in ({"steps": 1, "weight": 1} | batch).items():
            inputs.arrays[name][0] = values
        draw_noise(self._noise, inputs, [rng])
        inputs.send()
        tensors = {name: tensor[0] for name, tensor in inputs.tensors.items()}
        with torch.no_grad():
            results = [evaluate(phase, tensors) for phase in agent.phases()]
        return {name: float(value) for each in results for name, value in each.items() if name != PRIORITIES}

    def state_dict(self, member: int) -> dict[str, Any]:
        metrics = self.metrics()[member]
        return {
            "tensors": {name: tensor.cpu().numpy() for name, tensor in self._tensors(member).items()},
            "steps": [stepper.optimizers[member].settings["step"] for stepper in self._steppers],
            "updates": self._updates,
            "metric_names": list(metrics),
            "metric_values": np.array(list(metrics.values())),  # an array, as JSON has no NaN
        }

    def load_state_dict(self, member: int, state: dict[str, Any]) -> None:
        """Members count updates together, so load them all from the same moment."""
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
        for stepper, steps in zip(self._steppers, state["steps"], strict=True):
            stepper.optimizers[member].settings["step"] = steps
        self._updates = state["updates"]
        metrics = zip(state["metric_names"], state["metric_values"].tolist(), strict=True)
        self._reports.restore(member, dict(metrics))

    def _tensors(self, member: int) -> Tensors:
        """All that an update changes. Hyperparameters are left out: they come from the config."""
        tensors = {f"weights.{name}": t for name, t in self.agents[member].state_dict().items()}
        for i, stepper in enumerate(self._steppers):
            tensors |= {f"{name}.{i}": m[member] for name, m in zip(MOMENTS, stepper.moments, strict=True)}
        for i, numbers in enumerate(self._reports.first_bad):
            tensors[f"first_bad.{i}"] = numbers[member : member + 1]
        return tensors


def _to_array(tensor: Tensor) -> np.ndarray:
    """A copy, since a tensor may be a view of storage that the next call overwrites."""
    return tensor.cpu().numpy().copy()
