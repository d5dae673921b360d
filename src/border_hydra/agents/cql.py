"""Conservative Q-learning (Kumar et al. 2020), with Cal-QL's floor (Nakamoto et al. 2023) as an option."""

from typing import Any

import torch
from torch import Tensor

from border_hydra.agents.core.base import Batch, Loss, Noise, Tensors
from border_hydra.agents.core.losses import td_loss, with_cql_penalty
from border_hydra.agents.sac import Sac
from border_hydra.buffers.spec import DataSpec, ReturnToGo
from border_hydra.config.agents import CqlConfig
from border_hydra.envs.spaces import Spaces


class Cql(Sac):
    """SAC, with another loss for the critics."""

    config_class = CqlConfig
    config: CqlConfig
    conservative_weight: Tensor
    temperature: Tensor
    uniform_low: Tensor
    uniform_width: Tensor
    uniform_log_prob: Tensor

    def __init__(self, config: CqlConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.scalar("conservative_weight", config.weight_for(spaces.actions.kind))
        self.scalar("temperature", config.temperature)
        limit, one = self.actor.limit, torch.ones(spaces.action_dim)
        low = limit.low.where(limit.bounded, limit.units.to_environment(-one).clamp(limit.low, limit.high))
        high = limit.high.where(limit.bounded, limit.units.to_environment(one).clamp(limit.low, limit.high))
        span = limit.units.to_network(high) - limit.units.to_network(low)  # in the density's units
        values = {"low": low, "width": high - low, "log_prob": -span[span > 0].log().sum()}
        for name, value in values.items():
            self.register_buffer(f"uniform_{name}", value, persistent=False)

    def data_spec(self) -> DataSpec:
        return DataSpec(derived={"floor": ReturnToGo(self.config.gamma)} if self.config.calibrated else {})

    def update_noise(self) -> dict[str, Noise]:
        shape = self.config.n_action_samples, self.spaces.action_dim
        draws = {"uniform": Noise("uniform", shape), "here": Noise("normal", shape)}
        return super().update_noise() | draws | {"there": Noise("normal", shape)}

    def critic_loss(self, batch: Batch, noise: Tensors) -> Loss:
        n = self.config.n_action_samples
        with torch.no_grad():
            here, there = self.actor(batch.obs), self.actor(batch.next_obs)
            next_value = self.critic.qvals_min_tgt(batch.next_obs, there.sample(noise["next_action"]))
            target = batch.reward + batch.discount(self.gamma) * next_value
            uniform = torch.addcmul(self.uniform_low, self.uniform_width, noise["uniform"].transpose(0, 1))
            now, now_log_prob = here.sample_with_log_prob(noise["here"].transpose(0, 1))
            later, later_log_prob = there.sample_with_log_prob(noise["there"].transpose(0, 1))
            actions = torch.cat([batch.action.unsqueeze(0), uniform, now, later])  # (1 + 3n, B, action_dim)
        # Every draw is valued at s, those from π(·|s′) too.
        obs = batch.obs.expand(len(actions), *batch.obs.shape)
        values = self.critic.qvals(obs.flatten(0, 1), actions.flatten(0, 1)).unflatten(1, actions.shape[:2])
        q, of_uniform, of_policy = values[:, 0], values[:, 1 : 1 + n], values[:, 1 + n :]
        if self.config.calibrated:
            declared: Any = batch
            of_policy = of_policy.maximum(declared.floor)
        log_prob = torch.cat([now_log_prob, later_log_prob])
        logits = [
            of_uniform / self.temperature - self.uniform_log_prob,
            of_policy / self.temperature - log_prob,
        ]
        gap = torch.cat(logits, dim=1).logsumexp(dim=1) - q / self.temperature
        loss = td_loss(q, target, batch.weight, self.config.critic_loss)
        strength = self.conservative_weight * self.temperature**2
        return with_cql_penalty(loss, target, gap, batch.weight, strength)
