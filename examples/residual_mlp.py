"""A network of your own. Its config is network/residual.yaml.

border-hydra --config-dir examples agent=sac env.id=Pendulum-v1 network=residual
"""

import torch
from torch import Tensor, nn


class ResidualMlp(nn.Module):
    """As a critic it gets the observation and the action joined, because `forward` has one input."""

    def __init__(self, in_dim: int, out_dim: int, width: int = 64, blocks: int = 2) -> None:
        super().__init__()
        self.stem = nn.Linear(in_dim, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
            for _ in range(blocks)
        )
        self.head = nn.Linear(width, out_dim)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for block in self.blocks:
            x = x + block(x)
        return self.head(torch.relu(x))
