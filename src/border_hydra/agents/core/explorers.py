"""Exploration strategies that choose a discrete action from Q-values, for the Q-learning agents."""

from typing import Any

import torch
from torch import Tensor, nn

from border_hydra.agents.core.base import Noise
from border_hydra.config.agents import Explorer
from border_hydra.networks.distributions import masked_argmax


class Softmax(nn.Module):
    """Takes each action with probability softmax(Q / temperature)."""

    temperature: Tensor

    def __init__(self, config: Explorer, n_actions: int) -> None:
        super().__init__()
        self.register_buffer("temperature", torch.tensor(float(config.temperature)), persistent=False)
        self.noise = Noise("uniform", (n_actions,))

    def forward(self, q: Tensor, uniform: Tensor, env_steps: Tensor, mask: Tensor | None = None) -> Tensor:
        return masked_argmax(q / self.temperature - (-uniform.log()).log(), mask)  # the Gumbel-max trick


class EpsilonGreedy(nn.Module):
    """Takes a uniformly random valid action with probability ε, which is linear in the env steps."""

    n_opts: Tensor
    eps_start: Tensor
    eps_final: Tensor
    final_step: Tensor

    def __init__(self, config: Explorer) -> None:
        super().__init__()
        self.noise = Noise("uniform", (2,))  # whether to explore, and which action
        for name in ("n_opts", "eps_start", "eps_final", "final_step"):
            self.register_buffer(name, torch.tensor(float(getattr(config, name))), persistent=False)

    def epsilon(self, env_steps: Tensor) -> Tensor:
        progress = ((env_steps + self.n_opts) / self.final_step).clamp(max=1.0)
        return self.eps_start.lerp(self.eps_final, progress)

    def forward(self, q: Tensor, uniform: Tensor, env_steps: Tensor, mask: Tensor | None = None) -> Tensor:
        whether, which = uniform.unbind(dim=-1)
        count: Any = q.shape[-1] if mask is None else mask.long().sum(dim=-1)
        random_action = (which * count).long().clamp(max=count - 1)  # rounding can reach the count
        if mask is not None:  # so far an index among the valid actions only
            random_action = (mask.long().cumsum(dim=-1) <= random_action.unsqueeze(-1)).long().sum(dim=-1)
        return torch.where(whether < self.epsilon(env_steps), random_action, masked_argmax(q, mask))


def build_explorer(config: Explorer, n_actions: int) -> Softmax | EpsilonGreedy:
    return Softmax(config, n_actions) if config.kind == "softmax" else EpsilonGreedy(config)
