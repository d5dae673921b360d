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
    """The algorithm. The options `optimizer=ppo` and `crossq` are AdamW with those papers' values."""
    lr: NonNegative = 1e-3
    """The learning rate, before the schedule."""
    beta1: BelowOne = 0.9
    """AdamW's β₁."""
    beta2: BelowOne = 0.999
    """AdamW's β₂."""
    eps: Positive = 1e-8
    """AdamW's ε."""
    weight_decay: NonNegative = 0.01
    """AdamW's decoupled decay."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """How the rate falls to `lr × final_lr_scale`."""
    schedule_opts: Count | None = field(default=None, metadata=RESUMABLE)
    """The opts over which it falls. Null is the budget."""
    final_lr_scale: NonNegative = 0.0
    """The share of `lr` at the schedule's end and after it. With 0, it is 1% after the end."""
    max_grad_norm: Positive | None = None
    """Clips the norm of this optimizer's gradient."""
    warmup_opts: Natural = 0
    """The rate rises linearly over this many opts, and the schedule follows them."""
    _target_: str | None = None
    """A `torch.optim` class in its place, built as `cls(parameters, lr=lr, **kwargs)`. The schedule and
    clipping apply, and the run is eager."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """That class's other arguments."""


def border_adam() -> OptimizerConfig:
    """Return the optimizer that Border's actors and critics have by default."""
    return OptimizerConfig(kind="adam", lr=3e-4)


@dataclass(frozen=True)
class NetworkConfig:
    """Configures one network. Each `kind` reads only some of the fields."""

    kind: Literal["mlp", "atari_cnn", "cnn", "auto", "simba", "xqc"] = "mlp"
    """`auto` is `cnn` if the observation has an image, and `mlp` if not. `simba` has residual blocks.
    `xqc` has batch norm before each activation, and weights of length 1. `atari_cnn` is the network of
    DQN's paper, for a lone uint8 image from 36×36 up."""
    units: tuple[Count, ...] = (256, 256)
    """The hidden layers' widths. In `simba`, a block for each, all of one width."""
    activation: Literal["relu", "tanh", "elu", "gelu", "silu"] = "relu"
    """The hidden layers' activation."""
    layer_norm: bool = False
    """Whether a layer norm precedes each hidden activation."""
    activation_out: Literal["none", "relu", "tanh", "sigmoid"] = "none"
    """The output's activation, which a Gaussian actor ignores."""
    in_dim: Count | None = None
    """The input's size, which is checked against the spaces. Null takes it from them."""
    out_dim: Count | None = None
    """The output's size, likewise."""
    n_stack: Count | None = None
    """The channels of an `atari_cnn`'s input, likewise."""
    skip_linear: bool = False
    """Leaves out an `atari_cnn`'s linear layers, for IQN's features."""
    _target_: str | None = None
    """An `nn.Module` of your own, built as `cls(in_dim, out_dim, **kwargs)`."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """That class's other arguments."""
    image_features: Count = 128
    """The numbers that a `cnn` makes of each image, by a linear layer, a layer norm and tanh."""
    random_shift: Natural = 0
    """Moves each image by up to this many pixels in updates, as DrQ does; 4 is usual for 84×84. Under PPO
    it raises `approx_kl`."""
    memory: Literal["none", "gru", "lstm"] = "none"
    """A recurrent cell after any image encoder, in PPO, DQN, SAC and TD3."""
    memory_size: Count = 64
    """The cell's units."""
    dropout: BelowOne | None = None
    """The rate after each hidden linear layer. It is on in every loss, targets included, and off in
    acting."""
    batch_renorm: bool = False
    """Puts batch renormalisation before each linear layer, or in place of SimBa's layer norms. It uses the
    batch's statistics in the loss that trains the network, and running ones elsewhere."""
    renorm_warmup: Natural = 100_000
    """The first batches, for which that is plain batch norm."""
    conv_norm: bool = False
    """Whether a layer norm over the channels follows each convolution."""
    convolutions: tuple[tuple[Count, Count, Count], ...] | None = None
    """Each layer's `[channels, kernel, stride]`. Null is 32×8/4, 64×4/2 and 64×3/1 for sides from 36, or
    else 16×3/1, and then layers of stride 2 while a side is above 10."""


@dataclass(frozen=True)
class MultiCriticConfig:
    """Configures an ensemble of Q-networks and their targets, in the agents that have an actor and
    critics. A sample's priority is their mean absolute TD error."""

    n_nets: Count = 2
    """The Q-networks, which start from independent weights and share one optimizer."""
    q_config: NetworkConfig | None = None
    """Each Q-network."""
    opt_config: OptimizerConfig = field(default_factory=border_adam)
    """Their optimizer."""
    tau: Fraction = 0.005
    """After each update, target ← τ·online + (1 − τ)·target."""
    n_min: Count | None = None
    """Each target is the minimum over a random this many critics. Null is all."""
    n_atoms: Annotated[int, Range(2, 10_000)] | None = None
    """Makes each critic a distribution over this many values, fitted by cross-entropy (Bellemare et al.
    2017), in SAC, TD3, TD3+BC, ReBRAC and XQC. 101 is usual."""
    value_limit: Positive = 5.0
    """The atoms span ± this at first, in scaled units, and widen if targets outgrow them. `clipped_share`
    records the share of the targets' probability that lay beyond."""
    dynamics_units: tuple[Annotated[int, Range(2)], ...] = ()
    """The hidden layers of a model that predicts the reward and the observation's change over
    `buffer.n_step` steps. The critics get its last layer as further inputs, and only its own error,
    `loss_dynamics`, trains it. It needs continuous actions, and no image beside `env.privileged`."""


@dataclass(frozen=True)
class ActionLimit:
    """Says how an actor's actions are bounded. A bound left as None is the action space's own."""

    kind: Literal["clamp", "tanh"] = "clamp"
    """`tanh` gives centre + scale·tanh(u), with an exact log-probability. `clamp` keeps the Gaussian's
    density, and serves any dimension whose range is infinite or a point. Under `tanh`, a dataset's action
    at or past a bound counts as lying just inside it."""
    action_min: float | None = None
    """The least action. Null is the action space's, per dimension."""
    action_max: float | None = None
    """The greatest action, likewise."""
    action_scale: Positive | None = None
    """Under `tanh`, bounds of ± this instead."""

    @property
    def ends(self) -> tuple[float | None, float | None]:
        """Return the least and the greatest action. None stands for the action space's own bound."""
        if self.kind == "tanh" and self.action_scale is not None:
            return -self.action_scale, self.action_scale
        return self.action_min, self.action_max


@dataclass(frozen=True)
class ActorConfig:
    """Configures a Gaussian actor, which samples in training and gives its mean in evaluation.

    TD3's actor reads only the patches and the limit, and an actor of discrete actions only the patches.
    """

    kind: Literal["mlp2", "mlp3"] = "mlp2"
    """Whether the log std comes from a second head (`mlp2`), or is a free parameter (`mlp3`)."""
    policy_config: NetworkConfig = field(default_factory=NetworkConfig)
    """The actor's network."""
    opt_config: OptimizerConfig = field(default_factory=border_adam)
    """Its optimizer."""
    min_log_std: float = -20.0
    """The log std is clamped to at least this."""
    max_log_std: float = 2.0
    """The log std is clamped to at most this."""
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
