"""Conservative Q-learning for discrete actions (Kumar et al. 2020): double DQN with a penalty."""

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Batch, Loss, Noise, Phase, Target, Tensors
from border_hydra.agents.core.explorers import build_explorer
from border_hydra.agents.core.losses import td_loss, with_cql_penalty
from border_hydra.agents.parts import critic_group, critic_target, of_actions
from border_hydra.config.agents import CqlConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks import MultiCritic
from border_hydra.networks.distributions import mask_logits, masked_argmax


class DiscreteCql(Agent):
    config_class = CqlConfig
    config: CqlConfig
    gamma: Tensor
    conservative_weight: Tensor
    temperature: Tensor

    def __init__(self, config: CqlConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.critic = MultiCritic(config.critic_config, spaces, per_action=True)
        self.explorer = build_explorer(config.explorer, spaces.action_dim)
        self.scalar("gamma", config.gamma)
        self.scalar("conservative_weight", config.weight_for(spaces.actions.kind))
        self.scalar("temperature", config.temperature)

    def phases(self) -> list[Phase]:
        return [Phase("critic", self.critic_loss, [critic_group(self.critic)])]

    def critic_loss(self, batch: Batch, noise: Tensors) -> Loss:
        with torch.no_grad():
            best = self.act(batch.next_obs, batch.next_mask).unsqueeze(1)
            next_value = (
                self.critic.min_of_subset(self.critic.target(batch.next_obs)).gather(1, best).squeeze(1)
            )
            target = batch.reward + batch.discount(self.gamma) * next_value
        every = self.critic.online(batch.obs)
        q = of_actions(every, batch.action)
        gap = mask_logits(every / self.temperature, batch.mask).logsumexp(dim=2) - q / self.temperature
        loss = td_loss(q, target, batch.weight, self.config.critic_loss)
        strength = self.conservative_weight * self.temperature**2
        return with_cql_penalty(loss, target, gap, batch.weight, strength)

    def targets(self) -> list[Target]:
        return [critic_target(self.critic)]

    def q_values(self, obs: Tensor, *action: Tensor) -> Tensor:
        return self.critic.online(obs).amin(dim=0)

    def act(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        return masked_argmax(self.q_values(obs), mask)

    def explore_noise(self) -> dict[str, Noise]:
        return {"explorer": self.explorer.noise}

    def explore(self, obs: Tensor, noise: Tensors, env_steps: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.explorer(self.q_values(obs), noise["explorer"], env_steps, mask)

    def weight_files(self) -> dict[str, Tensors]:
        return self.critic.weight_files()
