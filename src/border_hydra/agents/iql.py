"""Implicit Q-learning (Kostrikov et al. 2021)."""

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Batch, Group, Loss, Phase, Target, Tensors
from border_hydra.agents.core.losses import advantage_weights, expectile_loss, td_loss
from border_hydra.agents.parts import GaussianActing, critic_target, on_features
from border_hydra.config.agents import IqlConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks import GaussianActor, MultiCritic, SharedEncoder, build_network, named_weights


class Iql(GaussianActing, Agent):
    config_class = IqlConfig
    config: IqlConfig
    gamma: Tensor
    tau_iql: Tensor
    inv_lambda: Tensor
    exp_adv_max: Tensor

    def __init__(self, config: IqlConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.shared_encoder = SharedEncoder(spaces, *config.networks)
        encoded = self.shared_encoder.output_spaces(spaces)
        self.actor = GaussianActor(config.actor_config, encoded)
        self.critic = MultiCritic(config.critic_config, encoded)
        self.value = build_network(
            config.value_config.value_config, encoded.obs_shape, 1, "agent.value_config.value_config"
        )
        for name in ("gamma", "tau_iql", "inv_lambda", "exp_adv_max"):
            self.scalar(name, getattr(config, name))

    def phases(self) -> list[Phase]:
        value_group = Group(list(self.value.parameters()), self.config.value_config.opt_config)
        return [
            Phase("value", on_features(self.shared_encoder, self.value_loss), [value_group]),
            self.critic_phase(self.critic_loss),
            self.actor_phase(self.actor_loss),
        ]

    def advantage(self, batch: Batch) -> Tensor:
        """Return min Q_tgt(s, a) − V(s)."""
        return self.critic.qvals_min_tgt(batch.obs, batch.action) - self.value(batch.obs).squeeze(1)

    def value_loss(self, batch: Batch, noise: Tensors) -> Loss:
        return Loss(expectile_loss(self.advantage(batch), self.tau_iql, batch.weight))

    def critic_loss(self, batch: Batch, noise: Tensors) -> Loss:
        with torch.no_grad():
            target = batch.reward + batch.discount(self.gamma) * self.value(batch.next_obs).squeeze(1)
        q = self.critic.qvals(batch.obs, batch.action)
        loss = td_loss(q, target, batch.weight, self.config.critic_loss)
        loss.metrics = {"tgt_mean": target.mean()}
        return loss

    def actor_loss(self, batch: Batch, noise: Tensors) -> Loss:
        with torch.no_grad():
            advantage = self.advantage(batch)
            w = advantage_weights(advantage, self.inv_lambda, self.exp_adv_max, self.config.adv_softmax)
        loss = -(batch.weight * w * self.actor(batch.obs).log_prob(batch.action)).mean()
        return Loss(loss, {"adv_mean": advantage.mean(), "adv_weight_mean": w.mean()})

    def targets(self) -> list[Target]:
        return [critic_target(self.critic)]

    def weight_files(self) -> dict[str, Tensors]:
        return super().weight_files() | {"value.pt": named_weights(self.value, "value.")}
