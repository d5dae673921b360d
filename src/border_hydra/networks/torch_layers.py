"""Replaces PyTorch's dropout and batch norm in a user's network by layers that leave a loss pure."""

from typing import Any

import torch
from torch import Tensor, nn

from border_hydra.networks.layers import Dropout
from border_hydra.networks.training_layer import TrainingLayer

_DROPOUTS = {nn.Dropout: 0, nn.Dropout1d: 1, nn.Dropout2d: 2, nn.Dropout3d: 3}  # axes that are dropped as one
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


class BatchNorm(TrainingLayer):
    """A pure version of the given batch norm layer, with its settings, tensors and names."""

    weight: Tensor | None
    bias: Tensor | None
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: Tensor

    def __init__(self, layer: nn.BatchNorm1d) -> None:
        super().__init__()
        self.eps, self.cumulative = layer.eps, layer.momentum is None
        self.num_features, self.affine = layer.num_features, layer.affine
        self.weight, self.bias = layer.weight, layer.bias
        for name, buffer in layer.named_buffers():
            self.register_buffer(name, buffer)
        self.register_buffer("momentum", torch.tensor(layer.momentum or 0.0), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        channels, others = (-1, *[1] * (x.ndim - 2)), [0, *range(2, x.ndim)]
        mean, var = self.running_mean, self.running_var
        if self.learning:
            mean, var = x.mean(others), x.var(others, correction=0)
            self._track(mean.detach(), var.detach(), x.numel() // x.shape[1])
        y = (x - mean.view(channels)) / (var + self.eps).sqrt().view(channels)
        y = y if self.weight is None else y * self.weight.view(channels)
        return y if self.bias is None else y + self.bias.view(channels)

    def _track(self, mean: Tensor, var: Tensor, count: int) -> None:
        batches = self.num_batches_tracked + 1
        share = 1 / batches if self.cumulative else self.momentum
        self.renew(
            running_mean=self.running_mean + share * (mean - self.running_mean),
            running_var=self.running_var + share * (var * count / max(count - 1, 1) - self.running_var),
            num_batches_tracked=batches,
        )


def replace_impure_layers(net: nn.Module) -> None:
    """Replace the network's dropout and batch norm layers in place.

    A layer that draws no numbers and tracks no statistics, such as one in `eval()` mode, stays as it is.
    """
    pure: dict[nn.Module, nn.Module] = {}
    layer: Any
    for layer in net.modules():
        if layer.training and type(layer) in _DROPOUTS and layer.p:
            pure[layer] = Dropout(layer.p, _DROPOUTS[type(layer)])
        elif layer.training and type(layer) in _BATCH_NORMS and layer.track_running_stats:
            pure[layer] = BatchNorm(layer)
    for path, layer in list(net.named_modules(remove_duplicate=False)):
        if path and layer in pure:
            net.set_submodule(path, pure[layer])
