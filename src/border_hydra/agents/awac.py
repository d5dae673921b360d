"""Advantage-weighted actor-critic (Nair et al. 2020)."""

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Batch, Loss, Noise, Phase, Target, Tensors
from border_hydra.agents.core.losses import advantage_weights, td_loss
from border_hydra.agents.parts import GaussianActing, critic_target
from border_hydra.config.agents import AwacConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks import GaussianActor, MultiCritic, SharedEncoder


class Awac(GaussianActing, Agent):
    config_class = AwacConfig
    config: AwacConfig
    gamma: Tensor
    inv_lambda: Tensor
    exp_adv_max: Tensor

    def __init__(self, config: AwacConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.shared_encoder = SharedEncoder(spaces, *config.networks)
        encoded = self.shared_encoder.output_spaces(spaces)
        self.actor = GaussianActor(config.actor_config, encoded)
        self.critic = MultiCritic(config.critic_config, encoded)
        self.scalar("gamma", config.gamma)
        self.scalar("inv_lambda", config.inv_lambda)
        self.scalar("exp_adv_max", config.exp_adv_max)

    def phases(self) -> list[Phase]:
        return [self.actor_phase(self.actor_loss), self.critic_phase(self.critic_loss)]

    def update_noise(self) -> dict[str, Noise]:
        return dict.fromkeys(("action", "next_action"), Noise("normal", (self.spaces.action_dim,)))

    def actor_loss(self, batch: Batch, noise: Tensors) -> Loss:
        policy = self.actor(batch.obs)
        with torch.no_grad():
            baseline = self.critic.qvals_min(batch.obs, policy.sample(noise["action"]))
            advantage = self.critic.qvals_min(batch.obs, batch.action) - baseline
            w = advantage_weights(advantage, self.inv_lambda, self.exp_adv_max, self.config.adv_softmax)
        loss = -(batch.weight * w * policy.log_prob(batch.action)).mean()
        return Loss(loss, {"adv_mean": advantage.mean(), "adv_weight_mean": w.mean()})

    def critic_loss(self, batch: Batch, noise: Tensors) -> Loss:
        with torch.no_grad():
            action = self.actor(batch.next_obs).sample(noise["next_action"])
            next_value = self.critic.qvals_min_tgt(batch.next_obs, action)
            target = batch.reward + batch.discount(self.gamma) * next_value
        q = self.critic.qvals(batch.obs, batch.action)
        mean = td_loss(q, target, batch.weight, self.config.critic_loss)
        return Loss(len(q) * mean.value, {"tgt_mean": target.mean()}, mean.priorities)  # summed over critics

    def targets(self) -> list[Target]:
        return [critic_target(self.critic)]
