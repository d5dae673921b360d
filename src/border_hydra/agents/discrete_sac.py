"""Soft actor-critic for discrete actions (Christodoulou 2019), where every expectation is an exact sum."""

import math

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Batch, Group, Loss, Phase, Target, Tensors
from border_hydra.agents.core.entropy import EntropyCoefficient
from border_hydra.agents.core.losses import td_loss
from border_hydra.agents.parts import CategoricalActing, critic_target, of_actions, on_features
from border_hydra.config.agents import SacConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks.critic import reduce_critics


class DiscreteSac(CategoricalActing, EntropyCoefficient, Agent):
    config_class = SacConfig
    config: SacConfig
    gamma: Tensor
    target_entropy: Tensor
    entropy_share: Tensor

    def __init__(self, config: SacConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.add_actor_and_critics(config, spaces)
        self.add_alpha()
        self.scalar("gamma", config.gamma)
        name = "entropy_share" if config.ent_coef_mode.target_entropy is None else "target_entropy"
        self.scalar(name, getattr(config.ent_coef_mode, name))

    def phases(self) -> list[Phase]:
        config, encoder = self.config, self.shared_encoder
        actor = [Group(list(self.actor.parameters()), config.actor_config.opt_config), *self.alpha_groups()]
        phase = Phase("actor", on_features(encoder, self.actor_loss), actor, config.policy_delay)
        return [self.with_memory(phase), self.critic_phase(self.critic_loss)]

    def soft_value(self, obs: Tensor, mask: Tensor | None, q: Tensor) -> tuple[Tensor, Tensor]:
        """Return Σₐ π(a|s)·(Q(s, a) − α·log π(a|s)), and the policy's entropy."""
        log_probs = self.logits(obs, mask).log_softmax(dim=1)
        probs = log_probs.exp()
        entropy = -(probs * log_probs).sum(dim=1)
        return (probs * q).sum(dim=1) + self.alpha() * entropy, entropy

    def actor_loss(self, batch: Batch, noise: Tensors) -> Loss:
        with torch.no_grad():
            q = reduce_critics(self.critic.online(batch.obs), self.config.actor_value)
        value, entropy = self.soft_value(batch.obs, batch.mask, q)
        loss, entropy = -(batch.weight * value).mean(), entropy.detach().mean()
        if self.learns_alpha:
            loss = loss + self.alpha_loss(entropy - self.entropy_target(batch.mask))
        return Loss(loss, {"ent_coef": self.alpha(), "entropy": entropy})

    def entropy_target(self, mask: Tensor | None) -> Tensor:
        """Return the configured target, or else a share of the valid actions' maximum entropy."""
        if self.config.ent_coef_mode.target_entropy is not None:
            return self.target_entropy
        most = math.log(self.spaces.action_dim) if mask is None else mask.float().sum(dim=1).log().mean()
        return self.entropy_share * most

    def critic_loss(self, batch: Batch, noise: Tensors) -> Loss:
        with torch.no_grad():
            next_q = self.critic.min_of_subset(self.critic.target(batch.next_obs))
            next_value, _ = self.soft_value(batch.next_obs, batch.next_mask, next_q)
            target = batch.reward + batch.discount(self.gamma) * next_value
        q = of_actions(self.critic.online(batch.obs), batch.action)
        loss = td_loss(q, target, batch.weight, self.config.critic_loss)
        loss.metrics = {"tgt_mean": target.mean()}
        return loss

    def targets(self) -> list[Target]:
        return [critic_target(self.critic)]

    def weight_files(self) -> dict[str, Tensors]:
        return super().weight_files() | self.alpha_file()
