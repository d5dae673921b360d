"""An agent and networks as a user would write them."""

import torch
from torch import nn

from border_hydra.agents.core.base import Agent


class Deterministic(Agent):
    def __init__(self, config, spaces):
        super().__init__(config, spaces)
        self.net = nn.Sequential(
            nn.Linear(spaces.obs_shape[0], 8),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Linear(8, 2 * spaces.action_dim),
        )

    def act(self, obs):
        gate, value = self.net(obs).chunk(2, dim=-1)
        return 3 * gate.sigmoid() * value.view(obs.shape[0], -1)


class Cumulative(nn.Linear):
    """Uses an operator that ONNX has and the NumPy runtime lacks."""

    def forward(self, x):
        return super().forward(x.cumsum(1))


class Scaled(nn.Linear):
    """Uses an option of `add` that the NumPy runtime lacks."""

    def forward(self, x):
        return super().forward(torch.add(x, x.tanh(), alpha=3))


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)
