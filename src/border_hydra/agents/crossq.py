"""CrossQ (Bhatt et al. 2024): SAC with batch renormalisation in place of target networks."""

import logging

import torch

from border_hydra.agents.core.base import Agent, Batch, Loss, Phase, Tensors
from border_hydra.agents.core.entropy import SoftActor
from border_hydra.agents.core.losses import td_loss
from border_hydra.config.agents import CrossQConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks import MultiCritic
from border_hydra.networks.layers import BatchRenorm
from border_hydra.networks.torch_layers import BatchNorm


class CrossQ(SoftActor, Agent):
    """A network uses a batch's statistics in the phase that trains it, and its running ones in the other."""

    config_class = CrossQConfig
    config: CrossQConfig

    def __init__(self, config: CrossQConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        scale = config.output_scale if spaces.scaled_rewards else None
        self.critic = MultiCritic(
            config.critic_config, self.add_actor(spaces), targets=False, output_scale=scale
        )
        if not any(isinstance(layer, BatchRenorm | BatchNorm) for layer in self.critic.modules()):
            logging.getLogger("border_hydra").info(
                "CrossQ's critics have neither targets nor batch norm, and may diverge. Set "
                "network.batch_renorm=true, or put nn.BatchNorm1d in a network of your own."
            )

    def phases(self) -> list[Phase]:
        return [self.critic_phase(self.critic_loss), self.soft_actor_phase()]

    def critic_loss(self, batch: Batch, noise: Tensors) -> Loss:
        with torch.no_grad():
            action, log_prob = self.actor(batch.next_obs).sample_with_log_prob(noise["next_action"])
        # In one pass, so that both halves are normalised by the statistics of their mixture.
        both = self.critic.qvals(torch.cat([batch.obs, batch.next_obs]), torch.cat([batch.action, action]))
        q, next_q = both.chunk(2, dim=1)
        next_value = self.critic.min_of_subset(next_q.detach()) - self.alpha() * log_prob
        target = batch.reward + batch.discount(self.gamma) * next_value
        mean = td_loss(q, target, batch.weight, self.config.critic_loss)
        return Loss(len(q) / 2 * mean.value, {"tgt_mean": target.mean()}, mean.priorities)
