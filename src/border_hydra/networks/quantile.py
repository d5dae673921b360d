"""The implicit quantile network of Dabney et al. 2018."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from border_hydra.config.agents import IqnModelConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.networks.atari_cnn import conv_features
from border_hydra.networks.build import build_network
from border_hydra.networks.dueling import build_q_network

DEFAULT_FEATURES = 256  # where f_config implies no size


class QuantileNetwork(nn.Module):
    """Z_τ(s, ·) = m(f(s) ⊙ ReLU(embed(cos πiτ))), i = 1…embed_dim."""

    frequencies: Tensor

    def __init__(self, config: IqnModelConfig, spaces: Spaces, dueling: bool) -> None:
        super().__init__()
        self.f, feature_dim = _features(config, spaces)
        self.embed = nn.Linear(config.embed_dim, feature_dim)
        self.m = build_q_network(
            config.m_config, (feature_dim,), spaces.action_dim, "agent.model_config.m_config", dueling
        )
        self.register_buffer("frequencies", math.pi * torch.arange(1, config.embed_dim + 1), persistent=False)

    def forward(self, obs: Tensor, percents: Tensor) -> Tensor:
        """Return the quantiles (B, N, n_actions) at `percents`: (B, N), or (1, N) if all rows share them."""
        embedding = torch.relu(self.embed(torch.cos(percents.unsqueeze(-1) * self.frequencies)))
        merged = self.f(obs).unsqueeze(1) * embedding
        return self.m(merged.flatten(0, 1)).unflatten(0, merged.shape[:2])


def _features(config: IqnModelConfig, spaces: Spaces) -> tuple[nn.Module, int]:
    """Build the feature network `f`, and return it with the size of its output."""
    f, size = config.f_config, config.feature_dim or config.f_config.out_dim
    if size is None:
        if f._target_ is not None or (f.kind != "atari_cnn" and not f.units):
            size = DEFAULT_FEATURES
        elif f.kind in ("simba", "xqc"):
            f, size = replace(f, activation_out="relu"), f.units[-1]
        elif f.kind != "atari_cnn":  # its last hidden layer is the features
            f, size = replace(f, units=f.units[:-1], activation_out="relu"), f.units[-1]
        else:
            size = conv_features(*spaces.obs_shape[1:]) if f.skip_linear and spaces.pixels else 512
    return build_network(f, spaces.obs_shape, size, "agent.model_config.f_config"), size
