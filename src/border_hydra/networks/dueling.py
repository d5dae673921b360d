"""Dueling heads (Wang et al. 2016) on any network."""

from dataclasses import replace

from torch import Tensor, nn

from border_hydra.config.parts import NetworkConfig
from border_hydra.networks.build import build_network, check_size


class Dueling(nn.Module):
    """Q = V + A − mean A, where the network puts out the state's value and then each action's advantage."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        out = self.net(x)
        value, advantage = out[:, :1], out[:, 1:]
        return value + advantage - advantage.mean(dim=1, keepdim=True)


def build_q_network(
    config: NetworkConfig, in_shape: tuple[int, ...], n_actions: int, key: str, dueling: bool
) -> nn.Module:
    """Build a network with a value for each discrete action, with a dueling head if asked."""
    if not dueling:
        return build_network(config, in_shape, n_actions, key)
    check_size(config.out_dim, n_actions, f"{key}.out_dim")
    return Dueling(build_network(replace(config, out_dim=None), in_shape, 1 + n_actions, key))
