"""Defines `Agent`, the base class of every algorithm, and the records in which it describes its update."""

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
from border_hydra.envs.calls import Call
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.optimizer import build_optimizer

Tensors = dict[str, Tensor]
"""Tensors by name, as a loss gets its noise and returns its metrics."""

_LOG_OPTIONS = list(inspect.signature(pl.LightningModule.log).parameters)[3:]  # after self, name and value


@dataclass(frozen=True)
class Noise:
    """A request for random numbers, which the engine draws: standard normal, or uniform in [0, 1)."""

    kind: Literal["normal", "uniform"]
    shape: tuple[int, ...] = ()
    per: Literal["sample", "update"] = "sample"
    """Per update, all samples share one draw."""

    def shape_for(self, samples: int) -> tuple[int, ...]:
        return (samples, *self.shape) if self.per == "sample" else self.shape

    def draw(self, rng: np.random.Generator, samples: int) -> np.ndarray:
        draw = rng.standard_normal if self.kind == "normal" else rng.random
        return draw(self.shape_for(samples), dtype=np.float32)


@dataclass
class Loss:
    """The result of a loss function: the value to minimise, and anything else that it reports."""

    value: Tensor
    """The scalar to minimise, which is recorded as `loss_PHASE`."""
    metrics: Tensors = field(default_factory=dict)
    """Scalars to record. One that several phases report is also recorded as `PHASE/NAME`."""
    priorities: Tensor | None = None
    """(B,) absolute errors, for prioritised replay."""
    buffers: Tensors = field(default_factory=dict)
    """New values by name, written after the phase's step."""
    skip: Tensor | None = None
    """A bool. Where it is true, the phase's optimizers take no step."""


@dataclass(frozen=True)
class Acted:
    """The result of `act` or `explore`, with any extras and state. Every tensor has a row per observation."""

    action: Tensor
    extras: Tensors = field(default_factory=dict)
    """What is stored with the step."""
    state: Tensors = field(default_factory=dict)
    """The state for the episode's next step."""


@dataclass(frozen=True)
class Group:
    """Parameters that one optimizer steps, with that optimizer's config."""

    parameters: Sequence[nn.Parameter]
    optimizer: OptimizerConfig


@dataclass(frozen=True)
class Phase:
    """One step of an update: a loss, and the groups of parameters that it trains.

    It runs at updates `every`, 2·`every`, … (counted from 1). `lr_scale` names a buffer that multiplies its
    groups' learning rates. If the loss gives that buffer a new value, this very step uses it.
    """

    name: str
    loss: Callable[[Batch, Tensors], Loss]
    groups: Sequence[Group]
    every: int = 1
    lr_scale: str | None = None


@dataclass(frozen=True)
class Target:
    """A soft update, target ← τ·online + (1 − τ)·target, made after every `every` updates or opts."""

    online: Sequence[nn.Parameter]
    target: Sequence[nn.Parameter]
    tau: Tensor  # one of the agent's buffers
    every: int = 1
    unit: Literal["update", "opt"] = "update"


class Loop(Protocol):
    """The methods that an agent calls on the training run, which it reaches as `agent.loop`."""

    def update(self) -> None: ...
    def end_update(self) -> None: ...
    def reinitialize(self, agent: "Agent", parts: Sequence[str], keep: float) -> None: ...
    def call_envs(self, agent: "Agent", call: Call) -> list[Any]: ...
    def log(self, agent: "Agent", name: str, value: Any, options: dict[str, Any]) -> None: ...


class Agent(pl.LightningModule):
    """The base class of an algorithm: its networks, its losses and how it acts.

    Losses and acting are pure: they mutate nothing, never branch on a tensor's value or call `.item()`,
    and get their random numbers as arguments. That lets the engine trace them and map them over a pack.
    """

    config_class: ClassVar[type[AgentConfig]] = AgentConfig
    """The dataclass that its config is parsed as."""
    unsaved: ClassVar[tuple[str, ...]] = ()
    """Buffers that checkpoints hold, and weight files do not."""
    value_metrics: ClassVar[tuple[str, ...]] = ("tgt_mean", "pred_mean", "reward_mean", "adv_mean")
    """Metrics that a loss gives in scaled rewards, which are recorded in the task's."""
    loop: Loop

    def __init__(self, config: AgentConfig, spaces: Spaces) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.config = config
        self.spaces = spaces
        self.scaling = Scaling(spaces)

    def phases(self) -> list[Phase]:
        """Return the steps of an update, in order. Each sees the parameters that the one before left."""
        raise NotImplementedError

    def targets(self) -> list[Target]:
        """Return the soft updates of the agent's target networks."""
        return []

    def data_spec(self) -> DataSpec:
        """Declare further batch fields, extras of acting and acting state. The default is plain replay."""
        return DataSpec()

    def update_noise(self) -> dict[str, Noise]:
        """Declare the random numbers that the losses get, each of shape (batch_size, *shape)."""
        return {}

    def explore_noise(self) -> dict[str, Noise]:
        """Declare the random numbers that `explore` gets, each of shape (len(obs), *shape)."""
        return {}

    def act(self, obs: Tensor) -> Any:
        """Return the deterministic action for each of a batch of observations.

        An agent with acting state takes it as a last argument, here and in `explore`, and returns `Acted`.
        To support action masks, give both a keyword argument `mask`, which is passed if the task has masks.
        """
        raise NotImplementedError

    def explore(self, obs: Tensor, noise: Tensors, env_steps: Tensor) -> Any:
        """Return the actions to take in training. `env_steps` is a float scalar: the steps taken so far."""
        return self.act(obs)

    def q_values(self, obs: Tensor, *action: Tensor) -> Tensor:
        """Return every discrete action's value, (B, n), or the given continuous actions' values, (B,)."""
        raise InputError(f"{type(self).__name__} has no Q-values: it does not define `q_values`.")

    def state_values(self, obs: Tensor) -> Tensor | None:
        """Return the policy's value of each observation, (B,), if it has a critic of states alone."""
        return None

    def diagnostics(self) -> dict[str, float]:
        """Return figures to record beside the losses. It runs outside the update, and need not be pure."""
        return {}

    def weight_files(self) -> dict[str, Tensors]:
        """Return the weights by file and tensor name, as views: writing into them loads weights."""
        return {"agent.pt": dict(self.state_dict())}

    def scalar(self, name: str, value: float) -> Tensor:
        """Register a hyperparameter as a buffer, so that it can differ within a pack or a compiled graph."""
        self.register_buffer(name, torch.tensor(float(value)), persistent=False)
        return self.get_buffer(name)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        """Return one optimizer for each group, in the order of the phases."""
        return [build_optimizer(g.optimizer, g.parameters) for phase in self.phases() for g in phase.groups]

    def training_step(self, *args: Any) -> None:
        """Run one update: sample a batch, and take a step for each phase."""
        self._require_loop().update()

    def on_train_batch_end(self, *args: Any) -> None:
        """Update the target networks, and then call the callbacks' `on_opt_end` if an opt has ended."""
        self._require_loop().end_update()

    def reinitialize(self, *parts: str, keep: float = 0.0) -> None:
        """From a hook, draw the named parts' weights anew, or all, with their targets and moments.

        A part is any module or parameter that `print(agent)` shows. `keep` is the share of the old weights
        that stays, for shrink-and-perturb. The buffer and the scaling stay. The parts' optimizers go back to
        their full rate, which then falls over the rest of its schedule.
        """
        self._require_loop().reinitialize(self, parts, keep)

    def on_episode_end(self, episode: dict[str, float]) -> None:
        """Take a training episode's `return`, `length` and `NAME_sum` for each `info` field.

        The episode is of this agent's own member. The method need not be pure.
        """

    def call_envs(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of each of this member's training environments, and return the results.

        The outermost wrapper that has it answers, and a batched simulator that has it is called once.
        A checkpoint lists every call for a resume to repeat, so call seldom, and pass plain data. Earlier
        episodes are not replayed: if the effect depends on them, give the environment a `state_dict`.
        """
        return self._require_loop().call_envs(self, Call(name, args, kwargs))

    def log(self, name: str, value: Any, *positional: Any, **options: Any) -> None:
        """Log as Lightning does, and also to the run's metrics.jsonl and tracker."""
        if not hasattr(self, "loop"):
            return super().log(name, value, *positional, **options)
        self.loop.log(self, name, value, dict(zip(_LOG_OPTIONS, positional, strict=False)) | options)

    @property
    def device(self) -> torch.device:
        """The device that the weights are on. The engine places them, so Lightning does not know it."""
        return next((parameter.device for parameter in self.parameters()), super().device)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move the agent, unless it is in a run: there its tensors are views of the engine's."""
        return self if hasattr(self, "loop") else super().to(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the run, and the hooks that it patched onto this instance, out of a copy or a pickle."""
        state = super().__getstate__()
        patched = {name for name, value in state.items() if callable(value) and hasattr(Agent, name)}
        return {name: value for name, value in state.items() if name != "loop" and name not in patched}

    def _require_loop(self) -> Loop:
        if not hasattr(self, "loop"):
            raise InputError(
                f"This {type(self).__name__} is in no run, so it has nothing to learn from. Fit `run.module` "
                "on `run.loader`, within `with border_hydra.build(cfg) as run:`."
            )
        return self.loop
