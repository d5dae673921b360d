"""Implements `network=cnn`: convolutions sized to each image, joined with the rest of the observation."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from border_hydra.config.parts import NetworkConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.images import Image, images_in
from border_hydra.errors import InputError
from border_hydra.networks.atari_cnn import MIN_SIDE
from border_hydra.networks.files import named_weights
from border_hydra.networks.layers import ChannelNorm
from border_hydra.networks.mlp import Mlp
from border_hydra.networks.training_layer import TrainingLayer

LARGEST_MAP = 10  # feature maps are halved until no side is longer than this


class RandomShift(TrainingLayer):
    """In an update, moves each image by up to `most` pixels each way and repeats its edges, as DrQ does."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self.most = most

    def forward(self, x: Tensor) -> Tensor:
        if not self.updating:
            return x
        count, _, *sides = x.shape
        shifts = (self.draw("uniform", 2, count, 1) * (2 * self.most + 1)).long().clamp(max=2 * self.most)
        rows, columns = (
            (torch.arange(side, device=x.device) + shift - self.most).clamp(0, side - 1)
            for side, shift in zip(sides, shifts, strict=True)
        )
        images = torch.arange(count, device=x.device)[:, None, None]
        return x.permute(0, 2, 3, 1)[images, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)


class ImageFeatures(nn.Module):
    """Maps one image within the observations to `image_features` numbers."""

    low: Tensor
    span: Tensor

    def __init__(self, image: Image, config: NetworkConfig) -> None:
        super().__init__()
        self.columns, self.shape, self.channels_last = image.columns, image.shape, image.layout.endswith("C")
        self.planes = (image.channels, *image.sides)
        self.scaled = bool(image.low.any() or (image.high != 1).any())
        for name, values in (("low", image.low), ("span", image.high - image.low)):
            values = values.flat[0] if np.ptp(values) == 0 else values
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)
        self.shift = RandomShift(config.random_shift) if config.random_shift else nn.Identity()
        self.convolutions, self.conv_norms = nn.ModuleList(), nn.ModuleList()
        channels, sides = image.channels, image.sides
        chosen = [(*layer, 0) for layer in config.convolutions or ()]
        for width, kernel, stride, padding in chosen or _conv_layers(sides):
            if chosen and kernel > min(sides):
                raise InputError(
                    f"network.convolutions has a kernel of {kernel} where only {sides[0]}×{sides[1]} is left "
                    f"of the image of {image.sides[0]}×{image.sides[1]}. Make it smaller, or set it to null."
                )
            self.convolutions.append(nn.Conv2d(channels, width, kernel, stride, padding))
            self.conv_norms.append(ChannelNorm(width) if config.conv_norm else nn.Identity())
            channels, sides = width, _sides_after(sides, kernel, stride, padding)
        self.linear = nn.Linear(channels * math.prod(sides), config.image_features)
        self.norm = nn.LayerNorm(config.image_features)

    def forward(self, obs: Tensor) -> Tensor:
        x = obs.float() if self.columns is None else obs[:, self.columns].unflatten(1, self.shape)
        if self.scaled:
            x = (x - self.low) / self.span
        if self.channels_last:
            *leading, height, width, channels = range(x.ndim)
            x = x.permute(*leading, channels, height, width)
        x = self.shift(x.reshape(-1, *self.planes))
        for convolution, norm in zip(self.convolutions, self.conv_norms, strict=True):
            x = torch.relu(norm(convolution(x)))
        return torch.tanh(self.norm(self.linear(x.flatten(1))))


class Encoder(nn.Module):
    """Maps observations to (B, out_dim): each image's features, then the other parts as they are."""

    def __init__(self, in_shape: tuple[int, ...], config: NetworkConfig) -> None:
        super().__init__()
        images = images_in(in_shape)
        self.images = nn.ModuleList(ImageFeatures(image, config) for image in images)
        edges = [
            edge for image in images if image.columns for edge in (image.columns.start, image.columns.stop)
        ]
        # The columns before, between and after the images.
        gaps = zip([0, *edges[1::2]], [*edges[::2], in_shape[0]], strict=True) if edges else ()
        self.rest = [slice(start, stop) for start, stop in gaps if start < stop]
        self.out_dim = len(images) * config.image_features + sum(part.stop - part.start for part in self.rest)

    def forward(self, obs: Tensor) -> Tensor:
        parts = [*(image(obs) for image in self.images), *(obs[:, part] for part in self.rest)]
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]


class Cnn(nn.Module):
    """An `Encoder` followed by an MLP."""

    def __init__(self, in_shape: tuple[int, ...], out_dim: int, config: NetworkConfig) -> None:
        super().__init__()
        self.encoder = Encoder(in_shape, config)
        self.head = Mlp(self.encoder.out_dim, out_dim, config)

    def forward(self, obs: Tensor) -> Tensor:
        return self.head(self.encoder(obs))


class SharedEncoder(nn.Module):
    """One `Encoder` in front of several networks, if all are `network=cnn`. Otherwise it is the identity.

    It is the identity with privileged keys too: critics that have those may learn nothing of the images.
    """

    def __init__(self, spaces: Spaces, *configs: NetworkConfig) -> None:
        super().__init__()
        all_cnn = all(config.kind == "cnn" and config._target_ is None for config in configs)
        shared = spaces.images and all_cnn and not spaces.privileged
        for name in ("image_features", "random_shift", "convolutions", "conv_norm") if shared else ():
            if len({getattr(config, name) for config in configs}) > 1:
                raise InputError(
                    f"This agent's networks share one encoder, but differ in {name}. "
                    "Set it under network alone."
                )
        self.net = Encoder(spaces.obs_shape, configs[0]) if shared else None

    def output_spaces(self, spaces: Spaces) -> Spaces:
        """Return the spaces to build those networks for: the features take the observation's place."""
        return spaces if self.net is None else spaces.with_features(self.net.out_dim)

    def forward(self, obs: Tensor) -> Tensor:
        return obs if self.net is None else self.net(obs)

    def weight_files(self) -> dict[str, dict[str, Tensor]]:
        return {} if self.net is None else {"encoder.pt": named_weights(self.net)}


def _conv_layers(sides: tuple[int, int]) -> Iterator[tuple[int, int, int, int]]:
    """Yield each layer's channels, kernel, stride and padding: DQN's for a frame, MinAtar's for a grid."""
    if min(sides) >= MIN_SIDE:
        first = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]
    else:
        first = [(16, 3, 1, 0 if min(sides) >= 7 else 1)]
    for layer in first:
        yield layer
        sides = _sides_after(sides, *layer[1:])
    while max(sides) > LARGEST_MAP:
        yield (layer := (min(2 * layer[0], 64), 3, 2, 1))
        sides = _sides_after(sides, *layer[1:])


def _sides_after(sides: tuple[int, int], kernel: int, stride: int, padding: int) -> tuple[int, int]:
    height, width = ((side + 2 * padding - kernel) // stride + 1 for side in sides)
    return height, width
