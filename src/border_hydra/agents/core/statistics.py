"""Figures about a network, for `record_verbose_level` 2."""

from torch import nn


def parameter_statistics(net: nn.Module) -> dict[str, float]:
    """The mean and standard deviation of each parameter."""
    figures = {}
    for name, parameter in net.named_parameters():
        figures[f"{name}_mean"] = parameter.detach().mean().item()
        figures[f"{name}_std"] = parameter.detach().std(correction=0).item()
    return figures
