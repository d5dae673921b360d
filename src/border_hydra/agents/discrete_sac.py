"""Soft actor-critic for discrete actions (Christodoulou 2019), where every expectation is an exact sum."""

import math

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Batch, Group, Loss, Noise, Phase, Target, Tensors
from border_hydra.agents.core.entropy import EntropyCoefficient
from border_hydra.agents.core.losses import td_loss
from border_hydra.agents.parts import critic_group, critic_target, on_features
from border_hydra.config.agents import SacConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks import MultiCritic, SharedEncoder, build_actor_network, named_weights
from border_hydra.networks.critic import reduce_critics
from border_hydra.networks.distributions import Categorical, mask_logits


class DiscreteSac(EntropyCoefficient, Agent):
    config_class = SacConfig
    config: SacConfig
    gamma: Tensor
    target_entropy: Tensor
    entropy_share: Tensor

    def __init__(self, config: SacConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.shared_encoder = SharedEncoder(spaces, *config.networks)
        encoded, policy = self.shared_encoder.output_spaces(spaces), config.actor_config.policy_config
        self.actor = build_actor_network(policy, encoded, spaces.action_dim, "actor.policy_config")
        self.critic = MultiCritic(config.critic_config, encoded, per_action=True)
        self.pi = Categorical(spaces)
        self.add_alpha()
        self.scalar("gamma", config.gamma)
        self.scalar("entropy_share", config.ent_coef_mode.entropy_share)
        self.scalar("target_entropy", config.ent_coef_mode.target_entropy or 0.0)

    def phases(self) -> list[Phase]:
        config, encoder = self.config, self.shared_encoder
        actor = [Group(list(self.actor.parameters()), config.actor_config.opt_config), *self.alpha_groups()]
        critic = [critic_group(self.critic, encoder)]
        return [
            Phase("actor", on_features(encoder, self.actor_loss), actor, config.policy_delay),
            Phase("critic", on_features(encoder, self.critic_loss, trains=True), critic),
        ]

    def soft_value(self, obs: Tensor, mask: Tensor | None, q: Tensor) -> tuple[Tensor, Tensor]:
        """Return Σₐ π(a|s)·(Q(s, a) − α·log π(a|s)), and the policy's entropy."""
        log_probs = mask_logits(self.actor(obs), mask).log_softmax(dim=1)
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
        every = self.critic.online(batch.obs)
        q = every.gather(2, batch.action.view(1, -1, 1).expand(len(every), -1, -1)).squeeze(2)
        loss = td_loss(q, target, batch.weight, self.config.critic_loss)
        loss.metrics = {"tgt_mean": target.mean()}
        return loss

    def targets(self) -> list[Target]:
        return [critic_target(self.critic)]

    def act(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.pi.mode(mask_logits(self.actor(self.shared_encoder(obs)), mask))

    def explore_noise(self) -> dict[str, Noise]:
        return {"action": Noise("uniform", self.pi.noise_shape)}

    def explore(self, obs: Tensor, noise: Tensors, env_steps: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.pi.sample(mask_logits(self.actor(self.shared_encoder(obs)), mask), noise["action"])

    def q_values(self, obs: Tensor, *action: Tensor) -> Tensor:
        return self.critic.online(self.shared_encoder(obs)).amin(dim=0)

    def weight_files(self) -> dict[str, Tensors]:
        files = {"actor.pt": named_weights(self.actor, "actor.")} | self.critic.weight_files()
        return files | self.shared_encoder.weight_files() | self.alpha_file()
