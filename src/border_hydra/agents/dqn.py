"""Deep Q-learning (Mnih et al. 2015), with double DQN (van Hasselt et al. 2016) as an option."""

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Batch, Group, Loss, Noise, Phase, Target, Tensors
from border_hydra.agents.core.explorers import build_explorer
from border_hydra.agents.core.losses import td_loss
from border_hydra.agents.core.remembering import Remembering
from border_hydra.agents.core.weights import parameter_statistics
from border_hydra.config.agents import DqnConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks import frozen_copy, named_weights
from border_hydra.networks.distributions import masked_argmax
from border_hydra.networks.dueling import build_q_network


class Dqn(Remembering, Agent):
    config_class = DqnConfig
    config: DqnConfig
    gamma: Tensor
    tau: Tensor
    clip_reward: Tensor
    td_err_min: Tensor
    td_err_max: Tensor

    def __init__(self, config: DqnConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        q_config, key = config.model_config.q_config, "agent.model_config.q_config"
        shape = self.add_memory(config, spaces).obs_shape
        self.qnet = build_q_network(q_config, shape, spaces.action_dim, key, config.dueling)
        self.qnet_tgt = frozen_copy(self.qnet)
        self.memory_tgt = self.episode_memory and frozen_copy(self.episode_memory)
        self.explorer = build_explorer(config.explorer, spaces.action_dim)
        self.scalar("gamma", config.discount_factor)
        self.scalar("tau", config.tau)
        if config.clip_reward is not None:
            self.scalar("clip_reward", config.clip_reward)
        if config.clip_td_err is not None:
            self.scalar("td_err_min", config.clip_td_err[0])
            self.scalar("td_err_max", config.clip_td_err[1])

    def phases(self) -> list[Phase]:
        group = Group(list(self.qnet.parameters()), self.config.model_config.opt_config)
        phase = Phase("critic", self.critic_loss, [group])
        return [self.with_memory(phase, trains=True, target=self.memory_tgt)]

    def critic_loss(self, batch: Batch, noise: Tensors) -> Loss:
        config = self.config
        with torch.no_grad():
            reward = batch.reward
            if config.clip_reward is not None:
                most = self.scaling.reward(self.clip_reward)
                reward = reward.clamp(-most, most)
            next_q = self.qnet_tgt(batch.next_obs)
            if config.double_dqn or batch.next_mask is not None:
                best = masked_argmax(
                    self.qnet(batch.next_obs) if config.double_dqn else next_q, batch.next_mask
                )
                next_value = next_q.gather(1, best.unsqueeze(1)).squeeze(1)
            else:
                next_value = next_q.amax(dim=1)
            target = reward + batch.discount(self.gamma) * next_value
        q = self.qnet(batch.obs).gather(1, batch.action.unsqueeze(1)).squeeze(1)
        loss = td_loss(q, target, batch.weight, config.critic_loss)
        if config.clip_td_err is not None:
            loss.priorities = (q.detach() - target).abs().clamp(self.td_err_min, self.td_err_max)
        if config.record_verbose_level >= 2:
            loss.metrics = {
                "pred_mean": q.detach().mean(),
                "tgt_mean": target.mean(),
                "reward_mean": reward.mean(),
            }
        return loss

    def targets(self) -> list[Target]:
        online, target = list(self.qnet.parameters()), list(self.qnet_tgt.parameters())
        if self.episode_memory and self.memory_tgt:
            online += self.episode_memory.parameters()
            target += self.memory_tgt.parameters()
        return [Target(online, target, self.tau, every=self.config.soft_update_interval, unit="opt")]

    def q_values(self, obs: Tensor, *action: Tensor) -> Tensor:
        return self.qnet(obs)

    def act(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        return masked_argmax(self.qnet(obs), mask)

    def explore_noise(self) -> dict[str, Noise]:
        return {"explorer": self.explorer.noise}

    def explore(self, obs: Tensor, noise: Tensors, env_steps: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.explorer(self.qnet(obs), noise["explorer"], env_steps, mask)

    def diagnostics(self) -> dict[str, float]:
        return parameter_statistics(self.qnet) if self.config.record_verbose_level >= 2 else {}

    def weight_files(self) -> dict[str, Tensors]:
        files = {"qnet.pt": named_weights(self.qnet), "qnet_tgt.pt": named_weights(self.qnet_tgt)}
        if self.memory_tgt:
            files["memory_tgt.pt"] = named_weights(self.memory_tgt)
        return files | self.memory_file()
