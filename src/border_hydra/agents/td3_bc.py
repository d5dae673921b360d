"""TD3 held close to the data: TD3+BC (Fujimoto and Gu 2021) and ReBRAC (Tarasov et al. 2023)."""

from typing import Any

from torch import Tensor

from border_hydra.agents.core.base import Batch, Loss, Tensors
from border_hydra.agents.td3 import Td3
from border_hydra.buffers.spec import DataSpec, Next
from border_hydra.config.agents import RebracConfig, Td3BcConfig
from border_hydra.envs.spaces import Spaces


class Td3Bc(Td3):
    config_class = Td3BcConfig
    config: Td3BcConfig
    alpha: Tensor

    def __init__(self, config: Td3BcConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.scalar("alpha", config.alpha)

    def actor_loss(self, batch: Batch, noise: Tensors) -> Loss:
        value, squares = _value_and_squares(self, batch)
        cloning = squares.mean(dim=1)
        return Loss(
            (batch.weight * (cloning - self.alpha * value)).mean(), {"bc_mse": squares.detach().mean()}
        )


class Rebrac(Td3):
    config_class = RebracConfig
    config: RebracConfig
    actor_beta: Tensor
    critic_beta: Tensor

    def __init__(self, config: RebracConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.scalar("actor_beta", config.actor_beta)
        self.scalar("critic_beta", config.critic_beta)

    def data_spec(self) -> DataSpec:
        return DataSpec(derived={"next_action": Next("action")})

    def next_value(self, batch: Any, action: Tensor) -> Tensor:
        penalty = batch.has_next * _squares(self, action, batch.next_action).sum(dim=1)
        return super().next_value(batch, action) - self.critic_beta * penalty

    def actor_loss(self, batch: Batch, noise: Tensors) -> Loss:
        value, squares = _value_and_squares(self, batch)
        cloning = self.actor_beta * squares.sum(dim=1)
        return Loss((batch.weight * (cloning - value)).mean(), {"bc_mse": squares.detach().mean()})


def _value_and_squares(agent: Td3, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return Q(s, π(s)) divided by its mean size, and π(s)'s squared distance from the data's action."""
    action = agent.actor.act(batch.obs)
    q = agent.critic.actor_value(batch.obs, action, agent.config.actor_value)
    return q / q.detach().abs().mean().clamp(min=1e-8), _squares(agent, action, batch.action)


def _squares(agent: Td3, action: Tensor, other: Tensor) -> Tensor:
    """Return squared differences in units of half the actions' range. An entry whose range is 0 gives 0."""
    unit = agent.actor.half_range
    return ((action - other) / unit.where(unit > 0, float("inf"))).square()
