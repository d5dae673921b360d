"""Defines the config of PPO."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from border_hydra.config.agents.rollouts import RolloutConfig
from border_hydra.config.parts import NetworkConfig, OptimizerConfig, border_adam
from border_hydra.config.run import RunConfig, UnusedKeys, non_default_keys
from border_hydra.config.values import Count, Fraction, NonNegative, Positive
from border_hydra.errors import InputError


@dataclass(frozen=True)
class PpoConfig(RolloutConfig):
    """Configures proximal policy optimisation. An opt is one rollout, and an update one minibatch.

    `loss` is −min(ρA, clip(ρ, 1 ± `clip_range`)·A) + `vf_coef`·(V − R)² − `ent_coef`·H. ρ is the action's
    probability ratio, A its generalised advantage, and R = A + V. Steps after the last whole rollout are
    not learned from.

    It records `policy_loss`, `value_loss`, `entropy`, `approx_kl`, `clip_fraction`, `explained_variance`,
    `n_updates`, `loss_ppo` and, with mixed actions, `choice_entropy`. It saves `actor.pt` and `critic.pt`.
    """

    kind = "ppo"
    actions = ("discrete", "multi_discrete", "continuous", "mixed")
    recurrent = True
    privileged_critic = True

    policy_config: NetworkConfig = field(default_factory=NetworkConfig)
    """The policy's network."""
    value_config: NetworkConfig = field(default_factory=NetworkConfig)
    """The value's network."""
    opt_config: OptimizerConfig = field(default_factory=border_adam)
    """The optimizer of both, so `max_grad_norm` is over both together."""
    gamma: Fraction = 0.99
    """The discount γ."""
    gae_lambda: Fraction = 0.95
    """The λ of the advantage."""
    normalize_advantage: Literal["minibatch"] | bool = True
    """Standardises A over the rollout. `minibatch` is customary, but a rare loss then shrinks its own
    minibatch, and is underrated."""
    clip_range: Positive = 0.2
    """How far ρ may move from 1 before it gains nothing."""
    clip_range_vf: Positive | None = None
    """Takes the larger of the value's error and that of V clipped to within this of its old value, in
    scaled rewards."""
    vf_coef: NonNegative = 0.5
    """The weight of the value's loss."""
    ent_coef: NonNegative = 0.0
    """The weight of the entropy H."""
    target_kl: Positive | None = None
    """Once an update's KL exceeds 1.5 times this, the rollout's remaining updates change no weights. They
    are still computed, and count in Adam's bias correction."""
    ortho_init: bool = True
    """Whether weights start orthogonal, with gain √2, or 0.01 and 1 in the policy's and the value's last
    layer."""
    log_std_init: float = 0.0
    """The first log std of continuous actions, which is a free parameter."""
    sequence_length: Count = 16
    """With a memory, the steps that a gradient goes back. It must divide the batch size and each copy's
    share of the rollout."""
    desired_kl: Positive | None = None
    """Adapts the rate in place of a schedule, as RSL-RL does: it is divided by 1.5 where a minibatch's KL
    is above twice this, and multiplied where below half. `lr/ppo` and `kl` record both."""
    min_lr: Positive = 1e-5
    """The least rate under `desired_kl`."""
    max_lr: Positive = 1e-2
    """The greatest rate under `desired_kl`."""

    def with_run_defaults(self, run: RunConfig) -> Self:
        config = super().with_run_defaults(run)
        if self.desired_kl is None:
            return config
        return replace(config, opt_config=replace(self.opt_config, schedule="constant", warmup_opts=0))

    def check_section(self, at: str) -> None:
        if len({(each.memory, each.memory_size) for each in (self.policy_config, self.value_config)}) > 1:
            raise InputError(
                f"{at}policy_config and {at}value_config differ in their memory. "
                "Set network.memory and network.memory_size, which reach both."
            )

    def check_run(self, run: RunConfig) -> None:
        super().check_run(run)
        if self.desired_kl is None:
            return
        if not self.min_lr <= self.opt_config.lr <= self.max_lr:
            raise InputError(
                f"With agent.desired_kl, the rate starts at optimizer.lr={self.opt_config.lr:g}, which must "
                f"lie between agent.min_lr={self.min_lr:g} and agent.max_lr={self.max_lr:g}. Change either."
            )
        for name, callback in run.callbacks.items():
            if callback["_target_"].endswith("LearningRateMonitor"):
                raise InputError(
                    f"With agent.desired_kl, callbacks.{name} would log the starting rate throughout. Remove "
                    "it: each flush records the rate in force, as lr/ppo."
                )

    def unused_keys(self, run: RunConfig) -> Iterator[UnusedKeys]:
        yield from super().unused_keys(run)
        if self.desired_kl is None:
            yield ["agent.min_lr", "agent.max_lr"], "agent.desired_kl is not set"
        else:
            names = ("schedule", "schedule_opts", "final_lr_scale", "warmup_opts")
            keys = [f"{section}.{name}" for section in ("optimizer", "agent.opt_config") for name in names]
            yield keys, "agent.desired_kl sets the rate"

    def unused_with_actions(self, actions: str) -> list[str]:
        return [] if actions in ("continuous", "mixed") else non_default_keys("agent", self, "log_std_init")
