"""Builds a network class of the user's own, and checks that the engine can train it."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from border_hydra.config import targets
from border_hydra.config.parts import NetworkConfig
from border_hydra.config.trust import locate
from border_hydra.errors import InputError
from border_hydra.networks.torch_layers import replace_impure_layers


def instantiate(config: NetworkConfig, in_dim: Any, out_dim: int, key: str) -> nn.Module:
    """Build the class that `config._target_` names, with its dropout and batch norm made pure."""
    target = str(config._target_)
    cls = locate(target, f"{key}._target_")
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise InputError(f"{key}._target_={target} is not a network. Name a subclass of torch.nn.Module.")
    args, kwargs = targets.call_arguments(config.kwargs, f"{key}.kwargs")
    try:
        net = cls(in_dim, out_dim, *args, **kwargs)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{key}._target_={target} cannot be built as cls({in_dim}, {out_dim}, **{config.kwargs}): "
            f"{error}. Check {key}.kwargs against its constructor."
        ) from error
    replace_impure_layers(net)
    # Optimizers and soft updates take all of a network's parameters, so frozen ones become buffers.
    for module in net.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            if not parameter.requires_grad:
                delattr(module, name)
                module.register_buffer(name, parameter.detach())
    if not list(net.parameters()):
        raise InputError(f"{key}._target_={target} has no parameters to train. Give it some.")
    return net


def takes_two_inputs(net: nn.Module) -> bool:
    """Return whether a critic's signature is forward(obs, action)."""
    parameters = inspect.signature(net.forward).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return len(positional) > 1 and positional[1].default is inspect.Parameter.empty


def check_forward(
    net: nn.Module, inputs: Sequence[Tensor], shapes: Sequence[tuple[int, ...]], key: str
) -> None:
    """Run one batch, and raise if the output has none of the `shapes` or if `forward` is impure."""
    name = f"{key}._target_ ({type(net).__name__})"
    given = " and ".join(str(tuple(x.shape)) for x in inputs)
    random_state = torch.get_rng_state()
    buffers = [buffer.clone() for buffer in net.buffers()]
    try:
        with torch.no_grad():
            out = net(*inputs)
    except (TypeError, ValueError, RuntimeError, IndexError) as error:
        raise InputError(f"{name} fails on a batch of shape {given}: {error}") from error
    found = tuple(out.shape) if isinstance(out, Tensor) else type(out).__name__
    if found not in shapes:
        raise InputError(f"{name} maps a batch of shape {given} to {found}. It must return {shapes[0]}.")
    if not torch.equal(random_state, torch.get_rng_state()):
        raise InputError(
            f"{name} draws random numbers in forward. Use torch.nn.Dropout as a layer, or draw them in a "
            "subclass of border_hydra.networks.TrainingLayer."
        )
    if not all(map(torch.equal, buffers, net.buffers())):
        raise InputError(
            f"{name} changes its buffers in forward. Use torch.nn.BatchNorm1d or 2d, or renew them in a "
            "subclass of border_hydra.networks.TrainingLayer."
        )
