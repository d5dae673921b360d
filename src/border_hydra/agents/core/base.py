"""What an agent declares, and the Lightning hooks that every agent shares."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from border_hydra.agents.core.batch import Batch
from border_hydra.agents.core.scaling import Scaling
from border_hydra.buffers.spec import DataSpec
from border_hydra.config.agents import AgentConfig
from border_hydra.config.parts import OptimizerConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.optimizer import build_optimizer

Tensors = dict[str, Tensor]

_LOG_OPTIONS = list(inspect.signature(pl.LightningModule.log).parameters)[3:]


@dataclass(frozen=True)
class Noise:
    """Random numbers that the engine draws: standard normal, or uniform in [0, 1)."""

    kind: Literal["normal", "uniform"]
    shape: tuple[int, ...] = ()
    per: Literal["sample", "update"] = "sample"  # per update, all samples share one draw

    def shape_for(self, samples: int) -> tuple[int, ...]:
        return (samples, *self.shape) if self.per == "sample" else self.shape

    def draw(self, rng: np.random.Generator, samples: int) -> np.ndarray:
        draw = rng.standard_normal if self.kind == "normal" else rng.random
        return draw(self.shape_for(samples), dtype=np.float32)


@dataclass
class Loss:
    value: Tensor
    metrics: Tensors = field(default_factory=dict)  # scalars
    priorities: Tensor | None = None  # (B,) absolute errors
    buffers: Tensors = field(default_factory=dict)  # new values by name, written after the phase's step
    skip: Tensor | None = None  # a bool; where it is true, the phase's optimizers take no step


@dataclass(frozen=True)
class Acted:
    """An action, with what the agent declared beside it. Every tensor has a row per observation."""

    action: Tensor
    extras: Tensors = field(default_factory=dict)  # stored with the step
    state: Tensors = field(default_factory=dict)  # for the episode's next step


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
    def end_update(self) -> None: ...
    def log(self, agent: "Agent", name: str, value: Any, options: dict[str, Any]) -> None: ...


class Agent(pl.LightningModule):
    """An algorithm for one run: its networks, its losses and how it acts.

    Losses and acting are pure: they mutate nothing, never branch on a tensor's value or call `.item()`,
    and get their random numbers as arguments. That lets the engine trace them and map them over a pack.
    """

    config_class: ClassVar[type[AgentConfig]] = AgentConfig
    unsaved: ClassVar[tuple[str, ...]] = ()  # buffers that checkpoints hold, and weight files do not
    # Metrics that a loss gives in scaled rewards, and that are recorded in the task's.
    value_metrics: ClassVar[tuple[str, ...]] = ("tgt_mean", "pred_mean", "reward_mean", "adv_mean")
    loop: Loop

    def __init__(self, config: AgentConfig, spaces: Spaces) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.config = config
        self.spaces = spaces
        self.scaling = Scaling(spaces)

    def phases(self) -> list[Phase]:
        """The update, in order. Each phase sees the parameters that the one before left."""
        raise NotImplementedError

    def targets(self) -> list[Target]:
        return []

    def data_spec(self) -> DataSpec:
        """Further batch fields, extras of acting and acting state. By default, plain replay."""
        return DataSpec()

    def update_noise(self) -> dict[str, Noise]:
        """The losses get each of these as a tensor of shape (batch_size, *shape)."""
        return {}

    def explore_noise(self) -> dict[str, Noise]:
        """`explore` gets each of these as a tensor of shape (len(obs), *shape)."""
        return {}

    def act(self, obs: Tensor) -> Any:
        """The deterministic action for each of a batch of observations.

        An agent with acting state takes it as a last argument, here and in `explore`, and returns `Acted`.
        One that heeds action masks has a keyword argument `mask` in both, which is given if the task has any.
        """
        raise NotImplementedError

    def explore(self, obs: Tensor, noise: Tensors, env_steps: Tensor) -> Any:
        """The action to take in training; `env_steps` is a float scalar, the actions taken so far."""
        return self.act(obs)

    def q_values(self, obs: Tensor, *action: Tensor) -> Tensor:
        """Every discrete action's value, (B, n), or the given continuous actions', (B,)."""
        raise InputError(f"{type(self).__name__} has no Q-values: it does not define `q_values`.")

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
        self._running().update()

    def on_train_batch_end(self, *tick: Any) -> None:
        """The soft update. Lightning calls callbacks first, so their `on_opt_end` follows from here."""
        self._running().end_update()

    def log(self, name: str, value: Any, *positional: Any, **options: Any) -> None:
        """Lightning's, which also reaches the run's metrics.jsonl and tracker."""
        if not hasattr(self, "loop"):
            return super().log(name, value, *positional, **options)
        self.loop.log(self, name, value, dict(zip(_LOG_OPTIONS, positional, strict=False)) | options)

    @property
    def device(self) -> torch.device:
        """Where its weights are. The engine places them, and not Lightning."""
        return next((parameter.device for parameter in self.parameters()), super().device)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """In a run it stays where it is, since its tensors are views of the engine's."""
        return self if hasattr(self, "loop") else super().to(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        """A copy is in no run, and has the class's own hooks in place of those that the run put on this."""
        state = super().__getstate__()
        return {k: v for k, v in state.items() if k != "loop" and not (callable(v) and hasattr(Agent, k))}

    def _running(self) -> Loop:
        if not hasattr(self, "loop"):
            raise InputError(
                f"This {type(self).__name__} is in no run, so it has nothing to learn from. Fit `run.module` "
                "on `run.loader`, within `with border_hydra.build(cfg) as run:`."
            )
        return self.loop
