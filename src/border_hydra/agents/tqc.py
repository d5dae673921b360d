"""Truncated quantile critics (Kuznetsov et al. 2020)."""

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Batch, Loss, Phase, Target, Tensors
from border_hydra.agents.core.entropy import SoftActor
from border_hydra.agents.core.losses import mean_preserving_loss, quantile_huber_loss
from border_hydra.agents.parts import critic_target
from border_hydra.config.agents import TqcConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks import MultiCritic


class Tqc(SoftActor, Agent):
    config_class = TqcConfig
    config: TqcConfig
    percents: Tensor

    def __init__(self, config: TqcConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.critic = MultiCritic(config.critic_config, self.add_actor(spaces), quantiles=config.n_quantiles)
        midpoints = (torch.arange(config.n_quantiles) + 0.5) / config.n_quantiles
        self.register_buffer("percents", midpoints.repeat(1, config.critic_config.n_nets), persistent=False)

    def phases(self) -> list[Phase]:
        return [self.critic_phase(self.critic_loss), self.soft_actor_phase()]

    def critic_loss(self, batch: Batch, noise: Tensors) -> Loss:
        config = self.config
        with torch.no_grad():
            action, log_prob = self.actor(batch.next_obs).sample_with_log_prob(noise["next_action"])
            next_z = _pooled(self.critic.quantiles_tgt(batch.next_obs, action)).sort(dim=1).values
            kept = next_z[:, : config.critic_config.n_nets * (config.n_quantiles - config.n_dropped)]
            next_value = kept - (self.alpha() * log_prob).unsqueeze(1)
            target = batch.reward.unsqueeze(1) + batch.discount(self.gamma).unsqueeze(1) * next_value
        z = _pooled(self.critic.quantiles(batch.obs, batch.action))
        fit = mean_preserving_loss if config.fit_mean else quantile_huber_loss
        loss = fit(z, self.percents, target, batch.weight) / z.shape[1]
        return Loss(loss, {"tgt_mean": target.mean()}, (target.mean(dim=1) - z.detach().mean(dim=1)).abs())

    def targets(self) -> list[Target]:
        return [critic_target(self.critic)]


def _pooled(z: Tensor) -> Tensor:
    """Pool all critics' quantiles: (critics, B, N) → (B, critics·N)."""
    return z.transpose(0, 1).flatten(1)
