"""XQC (Palenicek et al. 2025): SAC with batch norm, weights of length 1 and a categorical critic."""

import torch

from border_hydra.agents.core.base import Agent, Batch, Loss, Phase, Target, Tensors
from border_hydra.agents.core.entropy import SoftActor
from border_hydra.agents.core.losses import categorical_td_loss
from border_hydra.agents.parts import critic_target
from border_hydra.config.agents import XqcConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks import MultiCritic
from border_hydra.networks.layers import BatchRenorm


class Xqc(SoftActor, Agent):
    """In their loss, the critics and their targets are normalised over these steps and the next together."""

    config_class = XqcConfig
    config: XqcConfig

    def __init__(self, config: XqcConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.critic = MultiCritic(config.critic_config, self.add_actor(spaces), categorical=True)
        for layer in self.critic.target.modules():
            if isinstance(layer, BatchRenorm):
                layer.follows_batch = True

    def phases(self) -> list[Phase]:
        return [self.critic_phase(self.critic_loss), self.soft_actor_phase()]

    def critic_loss(self, batch: Batch, noise: Tensors) -> Loss:
        critic, discount, size = self.critic, batch.discount(self.gamma), len(batch.obs)
        with torch.no_grad():
            action, log_prob = self.actor(batch.next_obs).sample_with_log_prob(noise["next_action"])
        both = torch.cat([batch.obs, batch.next_obs]), torch.cat([batch.action, action])
        with torch.no_grad():
            next_logits = critic.quantiles_tgt(*both)[:, size:]
            next_value = critic.min_of_subset(critic.values(next_logits)) - self.alpha() * log_prob
            target = batch.reward + discount * next_value
        logits = critic.quantiles(*both)[:, :size]
        mean = categorical_td_loss(critic, logits, next_logits, target, discount, batch.weight)
        return Loss(len(logits) * mean.value, mean.metrics | {"tgt_mean": target.mean()}, mean.priorities)

    def targets(self) -> list[Target]:
        return [critic_target(self.critic)]
