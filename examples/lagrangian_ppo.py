"""PPO under a limit on an episode's cost, by a Lagrange multiplier. Its config is agent/lagrangian_ppo.yaml.

border-hydra --config-dir examples agent=lagrangian_ppo env=speed_limit agent.cost_limit=3
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from border_hydra.agents import DataSpec, Derived, Loss, Tensors
from border_hydra.agents.core.losses import generalized_advantages
from border_hydra.agents.ppo import Ppo
from border_hydra.config.agents import PpoConfig
from border_hydra.config.values import NonNegative, Positive
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.networks import build_network, named_weights


@dataclass(frozen=True)
class LagrangianPpoConfig(PpoConfig):
    recurrent = False  # the cost's critic has no memory

    cost_key: str = "cost"  # in each step's info
    cost_limit: Positive = 25.0  # on the mean of an episode's sum
    multiplier_lr: NonNegative = 0.2
    multiplier_gain: NonNegative = 1.0

    def check_section(self, at: str) -> None:
        super().check_section(at)
        if self.normalize_advantage is not True:
            raise InputError(f"λ weighs two standardised advantages. Set {at}normalize_advantage=true.")


class LagrangianPpo(Ppo):
    """Follows the advantage (A − λ·A_cost) / (1 + λ). λ rises while episodes cost more than the limit.

    λ is the sum of the past excesses plus a multiple of the latest, which damps its swings.
    """

    config_class = LagrangianPpoConfig
    config: LagrangianPpoConfig
    cost_limit: Tensor
    multiplier: Tensor
    excess_sum: Tensor
    episode_costs: Tensor

    def __init__(self, config: LagrangianPpoConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.cost_critic = build_network(config.value_config, spaces.obs_shape, 1, "agent.value_config")
        self.scalar("cost_limit", config.cost_limit)
        self.register_buffer("multiplier", torch.zeros(()))
        self.register_buffer("excess_sum", torch.zeros(()))
        self.register_buffer("episode_costs", torch.zeros(2))  # their sum and count since λ last moved

    def data_spec(self) -> DataSpec:
        spec = super().data_spec()
        derived = {f.__name__: Derived(f) for f in (self.cost_advantage, self.cost_target, self.penalized)}
        return replace(spec, info={"cost": self.config.cost_key}, derived={**spec.derived, **derived})

    def cost_value(self, obs: Tensor) -> Tensor:
        """Return the discounted cost to come, in units of the limit."""
        rows = obs.reshape(-1, *self.spaces.obs_shape)
        return self.cost_critic(rows).reshape(obs.shape[: -len(self.spaces.obs_shape)])

    def cost_advantage(self, rollout: Any) -> Tensor:
        following = self.gamma * rollout.continues * self.cost_value(rollout.next_obs)
        errors = rollout.cost / self.cost_limit + following - self.cost_value(rollout.obs)
        return generalized_advantages(errors, self.gamma * self.gae_lambda * (1 - rollout.ends))

    def cost_target(self, rollout: Any) -> Tensor:
        return rollout.cost_advantage + self.cost_value(rollout.obs)

    def penalized(self, rollout: Any) -> Tensor:
        """Move λ, once for each rollout, and return the advantage that the policy follows."""
        total, count = self.episode_costs.tolist()
        if count:
            excess = min(total / count / self.cost_limit.item() - 1, 1.0)
            self.excess_sum.add_(self.config.multiplier_lr * excess).clamp_(min=0)
            self.multiplier.copy_(self.excess_sum + self.config.multiplier_gain * excess).clamp_(min=0)
            self.episode_costs.zero_()
        cost = rollout.cost_advantage - rollout.cost_advantage.mean()
        penalty = self.multiplier * cost / (cost.std() + 1e-8)
        return (rollout.standard_advantage - penalty) / (1 + self.multiplier)

    def on_episode_end(self, episode: dict[str, float]) -> None:
        self.episode_costs += self.episode_costs.new_tensor([episode["cost_sum"], 1.0])

    def loss(self, batch: Any, noise: Tensors) -> Loss:
        loss = super().loss(batch._replace(standard_advantage=batch.penalized), noise)
        error = (batch.weight * (self.cost_value(batch.obs) - batch.cost_target).square()).mean()
        metrics = loss.metrics | {"cost_value_loss": error.detach(), "multiplier": self.multiplier}
        return replace(loss, value=loss.value + self.vf_coef * error, metrics=metrics)

    def weight_files(self) -> dict[str, Tensors]:
        return super().weight_files() | {"cost_critic.pt": named_weights(self.cost_critic)}
