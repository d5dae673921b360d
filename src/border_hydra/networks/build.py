"""Builds a network from its config and its input and output sizes."""

import copy
import math
from typing import TypeVar

import torch
from torch import Tensor, nn

from border_hydra.config.parts import NetworkConfig
from border_hydra.envs.spaces.images import images_in
from border_hydra.errors import InputError
from border_hydra.networks.atari_cnn import MIN_SIDE, AtariCnn, conv_features
from border_hydra.networks.cnn import Cnn
from border_hydra.networks.custom import check_forward, instantiate
from border_hydra.networks.layers import UnitLinear
from border_hydra.networks.mlp import Mlp
from border_hydra.networks.simba import Simba
from border_hydra.networks.xqc import XqcMlp

Module = TypeVar("Module", bound=nn.Module)

_DENSE: dict[str, type[Mlp]] = {"simba": Simba, "xqc": XqcMlp}


def build_network(config: NetworkConfig, in_shape: tuple[int, ...], out_dim: int, key: str) -> nn.Module:
    """Build a network from (B, *in_shape) to (B, out_dim). `key` names the config in error messages.

    An `in_shape` of (D,) means floats, and (C, H, W) pixels as bytes. Pass `spaces.obs_shape` itself, as it
    also records any images among the floats. Given no image, a `cnn` is its MLP alone.
    """
    pixels = len(in_shape) == 3
    check_size(config.out_dim, out_dim, f"{key}.out_dim")
    if pixels:
        check_size(config.n_stack, in_shape[0], f"{key}.n_stack")
    else:
        check_size(config.in_dim, in_shape[0], f"{key}.in_dim")

    if config._target_ is not None:
        net = instantiate(config, tuple(in_shape) if pixels else in_shape[0], out_dim, key)
        check_forward(net, [zero_batch(in_shape)], [(2, out_dim)], key)
        return net
    if config.kind == "atari_cnn":
        return _atari_cnn(config, in_shape, out_dim, key)
    if config.kind in ("cnn", "auto") and images_in(in_shape):
        return Cnn(in_shape, out_dim, config)
    if pixels:
        raise InputError(
            f"{key}.kind={config.kind} needs vectors, but the observations are pixels of shape {in_shape}. "
            "Try network=cnn."
        )
    return dense_network(in_shape[0], out_dim, config)


def dense_network(in_dim: int, out_dim: int, config: NetworkConfig) -> Mlp:
    return _DENSE.get(config.kind, Mlp)(in_dim, out_dim, config)


def frozen_copy(net: Module) -> Module:
    """Return an exact copy that takes no gradients, for use as a target network."""
    return copy.deepcopy(net).requires_grad_(False)


def initialize_orthogonally(net: nn.Module, last_gain: float) -> None:
    """Make the weights orthogonal, with a gain of √2 in the hidden layers, and zero the biases."""
    *hidden, last = (each for each in net.modules() if isinstance(each, nn.Linear | nn.Conv2d))
    for layer in (each for each in (*hidden, last) if not isinstance(each, UnitLinear)):
        nn.init.orthogonal_(layer.weight, last_gain if layer is last else math.sqrt(2))
        nn.init.zeros_(layer.get_parameter("bias"))


def check_size(stated: int | None, needed: int, key: str) -> None:
    """Raise if the config states a size that differs from the one needed."""
    if stated is not None and stated != needed:
        raise InputError(
            f"{key} is {stated}, but it must be {needed} here. Set it to null to have it filled in."
        )


def zero_batch(shape: tuple[int, ...]) -> Tensor:
    """Return a batch of two inputs of this shape, for trying a network out."""
    return torch.zeros(2, *shape, dtype=torch.uint8 if len(shape) == 3 else torch.float32)


def _atari_cnn(config: NetworkConfig, shape: tuple[int, ...], out_dim: int, key: str) -> AtariCnn:
    if len(shape) != 3:
        raise InputError(
            f"{key}.kind=atari_cnn needs pixels, but its input is a vector of {shape[0]}. "
            f"Try network=auto, or {key}.kind=mlp for this part alone."
        )
    if min(shape[1:]) < MIN_SIDE:
        raise InputError(
            f"{key}.kind=atari_cnn needs pictures of at least {MIN_SIDE}×{MIN_SIDE}, but these are "
            f"{shape[1]}×{shape[2]}. Try network=cnn, which fits any size."
        )
    if config.skip_linear and (features := conv_features(*shape[1:])) != out_dim:
        raise InputError(
            f"{key}.skip_linear=true gives {features} outputs, but {out_dim} are needed. Set it to false."
        )
    return AtariCnn(shape, out_dim, config.skip_linear, config.conv_norm)
