"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018)."""

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Batch, Loss, Noise, Phase, Target, Tensors
from border_hydra.agents.parts import ActorAndCritics, critic_target
from border_hydra.config.agents import Td3Config
from border_hydra.envs.spaces import Spaces
from border_hydra.networks import DeterministicActor, MultiCritic, SharedEncoder, frozen_copy, named_weights

SATURATED = 2.0  # the output at which a tanh has reached 96% of its bound


class Td3(ActorAndCritics, Agent):
    config_class = Td3Config
    config: Td3Config
    actor: DeterministicActor
    gamma: Tensor
    explore_std: Tensor
    target_std: Tensor
    target_clip: Tensor
    saturation_penalty: Tensor

    def __init__(self, config: Td3Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        spaces = self.add_memory(config, spaces)
        self.shared_encoder = SharedEncoder(spaces, *config.networks)
        encoded = self.shared_encoder.output_spaces(spaces)
        self.actor = DeterministicActor(config.actor_config, encoded)
        self.actor_tgt = frozen_copy(self.actor)
        self.critic = MultiCritic(config.critic_config, encoded, categorical=config.categorical)
        for name in ("gamma", "explore_std", "target_std", "target_clip", "saturation_penalty"):
            self.scalar(name, getattr(config, name))

    def phases(self) -> list[Phase]:
        return [
            self.critic_phase(self.critic_loss),
            self.actor_phase(self.actor_loss, self.config.policy_delay),
        ]

    def update_noise(self) -> dict[str, Noise]:
        return {"next_action": Noise("normal", (self.spaces.action_dim,))}

    def critic_loss(self, batch: Batch, noise: Tensors) -> Loss:
        with torch.no_grad():
            smoothing = (self.target_std * noise["next_action"]).clamp(-self.target_clip, self.target_clip)
            action = self.actor_tgt.act_with_noise(batch.next_obs, smoothing)
            target = batch.reward + batch.discount(self.gamma) * self.next_value(batch, action)
        mean = self.fit_critics(batch, target, action)
        return Loss(self.critic.config.n_nets * mean.value, mean.metrics, mean.priorities)

    def next_value(self, batch: Batch, action: Tensor) -> Tensor:
        return self.critic.qvals_min_tgt(batch.next_obs, action)

    def actor_loss(self, batch: Batch, noise: Tensors) -> Loss:
        output = self.actor.net(batch.obs)
        q = self.critic.actor_value(batch.obs, self.actor.limit(output), self.config.actor_value)
        # A saturated tanh passes no gradient, so an actor that an untrained critic led there would stay.
        saturation = ((output.abs() - SATURATED).relu().square() * self.actor.limit.squashed).sum(dim=1)
        return Loss((batch.weight * (self.saturation_penalty * saturation - q)).mean())

    def targets(self) -> list[Target]:
        delay = self.config.policy_delay
        online, target = list(self.actor.parameters()), list(self.actor_tgt.parameters())
        return [Target(online, target, self.critic.tau, delay), critic_target(self.critic, delay)]

    def explore(self, obs: Tensor, noise: Tensors, env_steps: Tensor) -> Tensor:
        return self.actor.act_with_noise(self.shared_encoder(obs), self.explore_std * noise["action"])

    def weight_files(self) -> dict[str, Tensors]:
        return super().weight_files() | {"actor.tgt.pt": named_weights(self.actor_tgt.net, "actor_tgt.")}
