"""Implicit quantile networks (Dabney et al. 2018)."""

import torch
from torch import Tensor

from border_hydra.agents.core.base import Agent, Batch, Group, Loss, Noise, Phase, Target, Tensors
from border_hydra.agents.core.explorers import build_explorer
from border_hydra.agents.core.losses import mean_preserving_loss, quantile_huber_loss
from border_hydra.config.agents import IqnConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks import frozen_copy, named_weights
from border_hydra.networks.distributions import masked_argmax
from border_hydra.networks.quantile import QuantileNetwork

N_PERCENTS = {
    "uniform8": 8,
    "uniform10": 10,
    "uniform32": 32,
    "uniform64": 64,
    "const10": 10,
    "const32": 32,
    "median": 1,
}


class Iqn(Agent):
    config_class = IqnConfig
    config: IqnConfig
    gamma: Tensor
    tau: Tensor

    def __init__(self, config: IqnConfig, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.iqn = QuantileNetwork(config.model_config, spaces, config.dueling)
        self.iqn_tgt = frozen_copy(self.iqn)
        self.explorer = build_explorer(config.explorer, spaces.action_dim)
        self.scalar("gamma", config.discount_factor)
        self.scalar("tau", config.tau)
        self.drawn: dict[str, Noise] = {}
        for use in ("pred", "tgt", "act"):
            kind = getattr(config, f"sample_percents_{use}")
            n = N_PERCENTS[kind]
            self.register_buffer(f"grid_{use}", (torch.arange(n).unsqueeze(0) + 0.5) / n, persistent=False)
            if kind.startswith("uniform"):
                self.drawn[use] = Noise("uniform", (n,))

    def percents(self, use: str, noise: Tensors) -> Tensor:
        """Return the τ for `pred`, `tgt` or `act`: those drawn (B, N), or else evenly spaced (1, N)."""
        return noise[use] if use in noise else getattr(self, f"grid_{use}")

    def phases(self) -> list[Phase]:
        group = Group(list(self.iqn.parameters()), self.config.model_config.opt_config)
        return [Phase("critic", self.critic_loss, [group])]

    def update_noise(self) -> dict[str, Noise]:
        return {use: noise for use, noise in self.drawn.items() if use != "act"}

    def critic_loss(self, batch: Batch, noise: Tensors) -> Loss:
        with torch.no_grad():
            next_z = self.iqn_tgt(batch.next_obs, self.percents("tgt", noise))
            next_z = _of_action(next_z, masked_argmax(next_z.mean(dim=1), batch.next_mask))
            target = batch.reward.unsqueeze(1) + batch.discount(self.gamma).unsqueeze(1) * next_z
        percents = self.percents("pred", noise)
        z = _of_action(self.iqn(batch.obs, percents), batch.action)
        td_error = target.mean(dim=1) - z.detach().mean(dim=1)
        loss = mean_preserving_loss if self.config.fit_mean else quantile_huber_loss
        return Loss(loss(z, percents, target, batch.weight), priorities=td_error.abs())

    def targets(self) -> list[Target]:
        online, target = list(self.iqn.parameters()), list(self.iqn_tgt.parameters())
        return [Target(online, target, self.tau, every=self.config.soft_update_interval, unit="opt")]

    def q_values(self, obs: Tensor, *action: Tensor) -> Tensor:
        return self.iqn(obs, self.percents("act", {})).mean(dim=1)

    def act(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        return masked_argmax(self.q_values(obs), mask)

    def explore_noise(self) -> dict[str, Noise]:
        return {"explorer": self.explorer.noise} | {use: n for use, n in self.drawn.items() if use == "act"}

    def explore(self, obs: Tensor, noise: Tensors, env_steps: Tensor, mask: Tensor | None = None) -> Tensor:
        q = self.iqn(obs, self.percents("act", noise)).mean(dim=1)
        return self.explorer(q, noise["explorer"], env_steps, mask)

    def weight_files(self) -> dict[str, Tensors]:
        return {"iqn.pt": named_weights(self.iqn), "iqn_tgt.pt": named_weights(self.iqn_tgt)}


def _of_action(z: Tensor, action: Tensor) -> Tensor:
    """Select each row's quantiles for its action: (B, N, n_actions) and (B,) → (B, N)."""
    return z.gather(2, action.reshape(-1, 1, 1).expand(-1, z.shape[1], 1)).squeeze(2)
