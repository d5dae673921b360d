"""Soft actor-critic (Haarnoja et al. 2018)."""

import torch

from border_hydra.agents.core.base import Agent, Batch, Loss, Phase, Target, Tensors
from border_hydra.agents.core.entropy import SoftActor
from border_hydra.agents.parts import critic_target
from border_hydra.config.agents import SacConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks import MultiCritic


class Sac(SoftActor, Agent):
    """For continuous actions. On a task with discrete ones, `agent=sac` is `DiscreteSac`."""

    config_class = SacConfig
    config: SacConfig

    def __init__(self, config: SacConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.critic = MultiCritic(
            config.critic_config, self.add_actor(spaces), categorical=config.categorical
        )

    def phases(self) -> list[Phase]:
        return [self.soft_actor_phase(), self.critic_phase(self.critic_loss)]

    def critic_loss(self, batch: Batch, noise: Tensors) -> Loss:
        with torch.no_grad():
            action, log_prob = self.actor(batch.next_obs).sample_with_log_prob(noise["next_action"])
            next_value = self.critic.qvals_min_tgt(batch.next_obs, action) - self.alpha() * log_prob
            target = batch.reward + batch.discount(self.gamma) * next_value
        return self.fit_critics(batch, target, action)

    def targets(self) -> list[Target]:
        return [critic_target(self.critic)]
