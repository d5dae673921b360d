"""Implicit Q-learning for discrete actions, with a value for each action and a categorical actor."""

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Batch, Group, Loss, Phase, Target, Tensors
from border_hydra.agents.core.losses import advantage_weights, expectile_loss, td_loss
from border_hydra.agents.parts import CategoricalActing, critic_target, of_actions, on_features
from border_hydra.config.agents import IqlConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks import build_network, named_weights


class DiscreteIql(CategoricalActing, Agent):
    """It acts by its actor, since the critics learn nothing of an action that the data does not take."""

    config_class = IqlConfig
    config: IqlConfig
    gamma: Tensor
    tau_iql: Tensor
    inv_lambda: Tensor
    exp_adv_max: Tensor

    def __init__(self, config: IqlConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        shape = self.add_actor_and_critics(config, spaces).obs_shape
        self.value = build_network(
            config.value_config.value_config, shape, 1, "agent.value_config.value_config"
        )
        for name in ("gamma", "tau_iql", "inv_lambda", "exp_adv_max"):
            self.scalar(name, getattr(config, name))

    def phases(self) -> list[Phase]:
        config, encoder = self.config, self.shared_encoder
        value = Group(list(self.value.parameters()), config.value_config.opt_config)
        actor = Group(list(self.actor.parameters()), config.actor_config.opt_config)
        return [
            Phase("value", on_features(encoder, self.value_loss), [value]),
            self.critic_phase(self.critic_loss),
            Phase("actor", on_features(encoder, self.actor_loss), [actor]),
        ]

    def advantage(self, batch: Batch) -> Tensor:
        """Return min Q_tgt(s, a) − V(s)."""
        q = self.critic.min_of_subset(of_actions(self.critic.target(batch.obs), batch.action))
        return q - self.value(batch.obs).squeeze(1)

    def value_loss(self, batch: Batch, noise: Tensors) -> Loss:
        return Loss(expectile_loss(self.advantage(batch), self.tau_iql, batch.weight))

    def critic_loss(self, batch: Batch, noise: Tensors) -> Loss:
        with torch.no_grad():
            target = batch.reward + batch.discount(self.gamma) * self.value(batch.next_obs).squeeze(1)
        q = of_actions(self.critic.online(batch.obs), batch.action)
        loss = td_loss(q, target, batch.weight, self.config.critic_loss)
        loss.metrics = {"tgt_mean": target.mean()}
        return loss

    def actor_loss(self, batch: Batch, noise: Tensors) -> Loss:
        with torch.no_grad():
            advantage = self.advantage(batch)
            w = advantage_weights(advantage, self.inv_lambda, self.exp_adv_max, self.config.adv_softmax)
        loss = -(batch.weight * w * self.pi.log_prob(self.logits(batch.obs, batch.mask), batch.action)).mean()
        return Loss(loss, {"adv_mean": advantage.mean(), "adv_weight_mean": w.mean()})

    def targets(self) -> list[Target]:
        return [critic_target(self.critic)]

    def weight_files(self) -> dict[str, Tensors]:
        return super().weight_files() | {"value.pt": named_weights(self.value, "value.")}
