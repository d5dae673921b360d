"""Defines the configs of the parts that agents are made of, with Border's fields and defaults."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Annotated, Any, Literal, TypeVar

from border_hydra.config.values import (
    RESUMABLE,
    BelowOne,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Range,
)

T = TypeVar("T")

ActorValue = Literal["min", "mean", "first"]  # of the critics' values, for the actor to maximise
CriticLoss = Literal["mse", "smooth_l1"]


@dataclass(frozen=True)
class OptimizerConfig:
    """Configures an optimizer and its schedule. Adam has AdamW's default betas and eps, and no decay."""

    kind: Literal["adamw", "adam"] = "adamw"
    lr: NonNegative = 1e-3
    beta1: BelowOne = 0.9
    beta2: BelowOne = 0.999
    eps: Positive = 1e-8
    weight_decay: NonNegative = 0.01  # read by AdamW alone
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    # The rate falls to lr * final_lr_scale over this many opts. None: over the budget.
    schedule_opts: Count | None = field(default=None, metadata=RESUMABLE)
    final_lr_scale: NonNegative = 0.0
    max_grad_norm: Positive | None = None
    warmup_opts: Natural = 0  # the rate rises linearly over this many opts, and the schedule follows them
    _target_: str | None = None  # a torch.optim class, built as cls(parameters, lr=lr, **kwargs)
    kwargs: dict[str, Any] = field(default_factory=dict)


def border_adam() -> OptimizerConfig:
    """Return the optimizer that Border's actors and critics have by default."""
    return OptimizerConfig(kind="adam", lr=3e-4)


@dataclass(frozen=True)
class NetworkConfig:
    """Configures one network. Each `kind` reads only some of the fields."""

    kind: Literal["mlp", "atari_cnn", "cnn", "auto", "simba", "xqc"] = "mlp"
    units: tuple[Count, ...] = (256, 256)
    activation: Literal["relu", "tanh", "elu", "gelu", "silu"] = "relu"
    layer_norm: bool = False
    activation_out: Literal["none", "relu", "tanh", "sigmoid"] = "none"
    in_dim: Count | None = None  # None: from the spaces
    out_dim: Count | None = None
    n_stack: Count | None = None
    skip_linear: bool = False
    _target_: str | None = None  # the user's own class, built as cls(in_dim, out_dim, **kwargs)
    kwargs: dict[str, Any] = field(default_factory=dict)
    image_features: Count = 128  # what a cnn makes of each image
    random_shift: Natural = 0  # pixels
    memory: Literal["none", "gru", "lstm"] = "none"
    memory_size: Count = 64
    dropout: BelowOne | None = None
    batch_renorm: bool = False
    renorm_warmup: Natural = 100_000  # batches for which that is plain batch norm
    conv_norm: bool = False  # a layer norm over the channels after each convolution
    convolutions: tuple[tuple[Count, Count, Count], ...] | None = None  # (channels, kernel, stride) of each


@dataclass(frozen=True)
class MultiCriticConfig:
    """Configures an ensemble of Q-networks and their targets."""

    n_nets: Count = 2
    q_config: NetworkConfig | None = None
    opt_config: OptimizerConfig = field(default_factory=border_adam)
    tau: Fraction = 0.005
    n_min: Count | None = None  # the targets' minimum is over a random this many; None: over all
    n_atoms: Annotated[int, Range(2, 10_000)] | None = (
        None  # a categorical critic's; None: it puts out the value
    )
    value_limit: Positive = 5.0  # the atoms span ± this at first, in scaled units


@dataclass(frozen=True)
class ActionLimit:
    """Says how an actor's actions are bounded. A bound left as None is the action space's own."""

    kind: Literal["clamp", "tanh"] = "clamp"
    action_min: float | None = None
    action_max: float | None = None
    action_scale: Positive | None = None

    @property
    def ends(self) -> tuple[float | None, float | None]:
        """Return the least and the greatest action. None stands for the action space's own bound."""
        if self.kind == "tanh" and self.action_scale is not None:
            return -self.action_scale, self.action_scale
        return self.action_min, self.action_max


@dataclass(frozen=True)
class ActorConfig:
    """Configures a Gaussian actor."""

    kind: Literal["mlp2", "mlp3"] = "mlp2"  # log std from a head (mlp2) or as a free parameter (mlp3)
    policy_config: NetworkConfig = field(default_factory=NetworkConfig)
    opt_config: OptimizerConfig = field(default_factory=border_adam)
    min_log_std: float = -20.0
    max_log_std: float = 2.0
    action_limit: ActionLimit = field(default_factory=ActionLimit)


def parts_of(config: Any, cls: type[T]) -> list[T]:
    """Find every instance of `cls` in a config, at any depth."""
    if isinstance(config, cls):
        return [config]
    inner = vars(config).values() if is_dataclass(config) else ()
    return [part for value in inner for part in parts_of(value, cls)]


def with_parts(config: Any, cls: type[T], change: Callable[[T], T]) -> Any:
    """Return the config with `change` applied to every instance of `cls` in it."""
    if isinstance(config, cls):
        return change(config)
    if not is_dataclass(config) or isinstance(config, type):
        return config
    own = {each.name: getattr(config, each.name) for each in fields(config) if each.init}
    changed = {name: new for name, old in own.items() if (new := with_parts(old, cls, change)) is not old}
    return replace(config, **changed) if changed else config
