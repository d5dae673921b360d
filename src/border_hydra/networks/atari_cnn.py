"""The convolutional network of Mnih et al. 2015."""

import torch
from torch import Tensor, nn

MIN_SIDE = 36  # the smallest picture that the three convolutions leave a pixel of


def conv_features(height: int, width: int) -> int:
    """Return how many numbers the convolutions output: 3136 for 84×84."""
    for kernel, stride in ((8, 4), (4, 2), (3, 1)):
        height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
    return 64 * height * width


class AtariCnn(nn.Module):
    """Maps bytes (B, n_stack, H, W) to (B, out_dim), or to the convolutions' output with `skip_linear`."""

    def __init__(self, shape: tuple[int, ...], out_dim: int, skip_linear: bool = False) -> None:
        super().__init__()
        n_stack, height, width = shape
        self.skip_linear = skip_linear
        self.c1 = nn.Conv2d(n_stack, 32, 8, stride=4)
        self.c2 = nn.Conv2d(32, 64, 4, stride=2)
        self.c3 = nn.Conv2d(64, 64, 3)
        if not skip_linear:
            self.l1 = nn.Linear(conv_features(height, width), 512)
            self.l2 = nn.Linear(512, out_dim)

    def forward(self, pixels: Tensor) -> Tensor:
        x = torch.relu(self.c1(pixels / 255))
        x = torch.relu(self.c2(x))
        x = torch.relu(self.c3(x)).flatten(1)
        return x if self.skip_linear else self.l2(torch.relu(self.l1(x)))
