"""What an agent declares, and the Lightning hooks that every agent shares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from border_hydra.config.agents import AgentConfig
from border_hydra.config.parts import OptimizerConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.optimizer import build_optimizer

Tensors = dict[str, Tensor]


class Batch(NamedTuple):
    obs: Tensor  # (B, *obs_shape): float32, or uint8 for pixels
    action: Tensor  # (B,) int64 counted from 0, or (B, action_dim) in the environment's units
    reward: Tensor  # (B,) the discounted sum over `steps` steps
    next_obs: Tensor  # the observation `steps` steps later
    continues: Tensor  # (B,) 0 where the episode terminated, else 1: a time limit still bootstraps
    steps: Tensor  # (B,) float32; 1 without n-step returns
    weight: Tensor  # (B,) importance weights; 1 without prioritised replay

    def discount(self, gamma: Tensor) -> Tensor:
        """What the value of `next_obs` is multiplied by."""
        return self.continues * gamma**self.steps


@dataclass(frozen=True)
class Noise:
    """Random numbers that the engine draws for each sample: standard normal, or uniform in [0, 1)."""

    kind: Literal["normal", "uniform"]
    shape: tuple[int, ...] = ()


@dataclass
class Loss:
    value: Tensor
    metrics: Tensors = field(default_factory=dict)  # scalars
    priorities: Tensor | None = None  # (B,) absolute errors


@dataclass(frozen=True)
class Group:
    """Parameters, and the config of the optimizer that steps them."""

    parameters: Sequence[nn.Parameter]
    optimizer: OptimizerConfig


@dataclass(frozen=True)
class Phase:
    """One loss and what it trains. It runs at updates `every`, 2·`every`, … (counted from 1)."""

    name: str
    loss: Callable[[Batch, Tensors], Loss]
    groups: Sequence[Group]
    every: int = 1


@dataclass(frozen=True)
class Target:
    """target ← τ·online + (1 − τ)·target, after every `every` updates or opts."""

    online: Sequence[nn.Parameter]
    target: Sequence[nn.Parameter]
    tau: Tensor  # one of the agent's buffers
    every: int = 1
    unit: Literal["update", "opt"] = "update"


class Loop(Protocol):
    """The run that an agent is being fitted in."""

    def update(self) -> None: ...
    def soft_update(self) -> None: ...
    def end_update(self) -> None: ...


class Agent(pl.LightningModule):
    """An algorithm for one run: its networks, its losses and how it acts.

    Losses and acting are pure: they mutate nothing, never branch on a tensor's value or call `.item()`,
    and get their random numbers as arguments. That lets the engine trace them and map them over a pack.
    """

    config_class: ClassVar[type[AgentConfig]] = AgentConfig
    loop: Loop

    def __init__(self, config: AgentConfig, spaces: Spaces) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.config = config
        self.spaces = spaces

    def phases(self) -> list[Phase]:
        """The update, in order. Each phase sees the parameters that the one before left."""
        raise NotImplementedError

    def targets(self) -> list[Target]:
        return []

    def update_noise(self) -> dict[str, Noise]:
        """The losses get each of these as a tensor of shape (batch_size, *shape)."""
        return {}

    def explore_noise(self) -> dict[str, Noise]:
        """`explore` gets each of these as a tensor of shape (len(obs), *shape)."""
        return {}

    def act(self, obs: Tensor) -> Tensor:
        """The deterministic action for each of a batch of observations."""
        raise NotImplementedError

    def explore(self, obs: Tensor, noise: Tensors, env_steps: Tensor) -> Tensor:
        """The action to take in training; `env_steps` is a float scalar, the actions taken so far."""
        return self.act(obs)

    def diagnostics(self) -> dict[str, float]:
        """Figures recorded beside the losses. It runs outside the update, so it need not be pure."""
        return {}

    def weight_files(self) -> dict[str, Tensors]:
        """The agent's weights by file and tensor name, as views: writing into them loads weights."""
        return {"agent.pt": dict(self.state_dict())}

    def scalar(self, name: str, value: float) -> Tensor:
        """Register a hyperparameter as a buffer, so that it can differ within a pack or a compiled graph."""
        self.register_buffer(name, torch.tensor(float(value)), persistent=False)
        return self.get_buffer(name)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        """One optimizer per group, in the order of the phases."""
        return [build_optimizer(g.optimizer, g.parameters) for phase in self.phases() for g in phase.groups]

    def training_step(self, *tick: Any) -> None:
        self.loop.update()

    def on_train_batch_end(self, *tick: Any) -> None:
        # Lightning calls the callbacks' hook of this name first, so they get `on_opt_end` from here instead.
        self.loop.soft_update()
        self.loop.end_update()
