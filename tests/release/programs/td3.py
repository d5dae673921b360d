"""The user's agent that trained tests/fixtures/format-1-early/td3, which needs this class to open."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from border_hydra.agents import (
    Agent,
    Batch,
    Group,
    Loss,
    Noise,
    Phase,
    Target,
    Tensors,
    critic_group,
    critic_target,
    td_loss,
)
from border_hydra.config.agents import AgentConfig
from border_hydra.config.parts import MultiCriticConfig, NetworkConfig, OptimizerConfig
from border_hydra.config.values import Count, Fraction, NonNegative
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.networks import MultiCritic, build_network, frozen_copy, named_weights


@dataclass(frozen=True)
class Td3Config(AgentConfig):
    actions = ("continuous",)

    # Fields of these three types are filled from the top-level `network`, `optimizer` and `critic`.
    policy_config: NetworkConfig = field(default_factory=NetworkConfig)
    opt_config: OptimizerConfig = field(default_factory=OptimizerConfig)
    critic_config: MultiCriticConfig = field(default_factory=MultiCriticConfig)
    gamma: Fraction = 0.99
    policy_delay: Count = 2
    # Noise is measured on actions scaled to [-1, 1].
    explore_std: NonNegative = 0.1
    target_std: NonNegative = 0.2
    target_clip: NonNegative = 0.5


class Td3(Agent):
    config_class = Td3Config
    config: Td3Config

    def __init__(self, config: Td3Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        if not spaces.action.is_bounded():
            raise InputError(f"agent=td3 needs bounded actions, but they are {spaces.action}. Try agent=sac.")
        key = "agent.policy_config"  # for messages
        self.actor = build_network(config.policy_config, spaces.obs_shape, spaces.action_dim, key)
        self.actor_tgt = frozen_copy(self.actor)
        self.critic = MultiCritic(config.critic_config, spaces)
        for name in ("gamma", "explore_std", "target_std", "target_clip"):
            self.scalar(name, getattr(config, name))
        low, high = torch.tensor(spaces.action_low), torch.tensor(spaces.action_high)
        self.register_buffer("centre", (high + low) / 2, persistent=False)
        self.register_buffer("half_range", (high - low) / 2, persistent=False)

    def to_action(self, scaled: Tensor) -> Tensor:
        return self.centre + self.half_range * scaled.clamp(-1, 1)

    def phases(self) -> list[Phase]:
        actor = Group(list(self.actor.parameters()), self.config.opt_config)
        return [
            Phase("critic", self.critic_loss, [critic_group(self.critic)]),
            Phase("actor", self.actor_loss, [actor], every=self.config.policy_delay),
        ]

    def update_noise(self) -> dict[str, Noise]:
        return {"smoothing": Noise("normal", (self.spaces.action_dim,))}

    def critic_loss(self, batch: Batch, noise: Tensors) -> Loss:
        with torch.no_grad():
            smoothing = (self.target_std * noise["smoothing"]).clamp(-self.target_clip, self.target_clip)
            action = self.to_action(self.actor_tgt(batch.next_obs).tanh() + smoothing)
            next_value = self.critic.qvals_min_tgt(batch.next_obs, action)
            target = batch.reward + batch.discount(self.gamma) * next_value
        return td_loss(self.critic.qvals(batch.obs, batch.action), target, batch.weight, "mse")

    def actor_loss(self, batch: Batch, noise: Tensors) -> Loss:
        first_q = self.critic.qvals(batch.obs, self.act(batch.obs))[0]
        return Loss(-(batch.weight * first_q).mean())

    def targets(self) -> list[Target]:
        delay = self.config.policy_delay
        online, target = list(self.actor.parameters()), list(self.actor_tgt.parameters())
        return [Target(online, target, self.critic.tau, every=delay), critic_target(self.critic, every=delay)]

    def act(self, obs: Tensor) -> Tensor:
        return self.to_action(self.actor(obs).tanh())

    def explore_noise(self) -> dict[str, Noise]:
        return {"action": Noise("normal", (self.spaces.action_dim,))}

    def explore(self, obs: Tensor, noise: Tensors, env_steps: Tensor) -> Tensor:
        return self.to_action(self.actor(obs).tanh() + self.explore_std * noise["action"])

    def weight_files(self) -> dict[str, Tensors]:
        actor = {"actor.pt": named_weights(self.actor), "actor.tgt.pt": named_weights(self.actor_tgt)}
        return actor | self.critic.weight_files()
