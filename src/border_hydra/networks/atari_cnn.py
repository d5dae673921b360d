"""The convolutional network of Mnih et al. 2015."""

import torch
from torch import Tensor, nn

from border_hydra.networks.layers import ChannelNorm

MIN_SIDE = 36  # the smallest picture that the three convolutions leave a pixel of


def conv_features(height: int, width: int) -> int:
    """Return how many numbers the convolutions output: 3136 for 84×84."""
    for kernel, stride in ((8, 4), (4, 2), (3, 1)):
        height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
    return 64 * height * width


class AtariCnn(nn.Module):
    """Maps bytes (B, n_stack, H, W) to (B, out_dim), or to the convolutions' output with `skip_linear`."""

    def __init__(
        self, shape: tuple[int, ...], out_dim: int, skip_linear: bool = False, norm: bool = False
    ) -> None:
        super().__init__()
        n_stack, height, width = shape
        self.skip_linear = skip_linear
        self.c1 = nn.Conv2d(n_stack, 32, 8, stride=4)
        self.c2 = nn.Conv2d(32, 64, 4, stride=2)
        self.c3 = nn.Conv2d(64, 64, 3)
        if not skip_linear:
            self.l1 = nn.Linear(conv_features(height, width), 512)
            self.l2 = nn.Linear(512, out_dim)
        self.norms = nn.ModuleList(ChannelNorm(width) if norm else nn.Identity() for width in (32, 64, 64))
        self.hidden_norm = nn.LayerNorm(512) if norm and not skip_linear else nn.Identity()

    def forward(self, pixels: Tensor) -> Tensor:
        x = pixels / 255
        for convolution, norm in zip((self.c1, self.c2, self.c3), self.norms, strict=True):
            x = torch.relu(norm(convolution(x)))
        x = x.flatten(1)
        return x if self.skip_linear else self.l2(torch.relu(self.hidden_norm(self.l1(x))))
