"""Dropout and the normalisations of activations and weights, as layers that leave a loss pure."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from border_hydra.networks.training_layer import TrainingLayer


class Dropout(TrainingLayer):
    """Dropout that is on in every loss, in target networks too, and off in acting.

    The last `whole` axes are kept or dropped together, as a channel is by `nn.Dropout2d`.
    """

    rate: Tensor

    def __init__(self, rate: float, whole: int = 0) -> None:
        super().__init__()
        self.whole = whole
        self.register_buffer("rate", torch.tensor(float(rate)), persistent=False)

    @property
    def p(self) -> Tensor:
        """The rate under PyTorch's name, for a user's network in which this has replaced its layer."""
        return self.rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.updating:
            return x
        drawn = self.draw("uniform", *x.shape[: x.ndim - self.whole], *[1] * self.whole)
        return torch.where(drawn >= self.rate, x / (1 - self.rate).clamp(min=1e-7), 0)


class BatchRenorm(TrainingLayer):
    """Batch renormalisation (Ioffe 2017). For its first `warmup` batches it is plain batch norm.

    The batch is the input's last axis but one.
    """

    EPS, MOMENTUM = 1e-3, 0.01
    MAX_RATIO, MAX_SHIFT = 3.0, 5.0

    running_mean: Tensor
    running_var: Tensor
    batches: Tensor

    def __init__(self, shape: Sequence[int], warmup: int) -> None:
        """`shape` is (features,), or (n, 1, features) for n networks at once."""
        super().__init__()
        self.warmup = warmup
        self.follows_batch = False  # true in XQC's targets, which use the batch's statistics too
        self.weight, self.bias = nn.Parameter(torch.ones(*shape)), nn.Parameter(torch.zeros(*shape))
        self.register_buffer("running_mean", torch.zeros(*shape))
        self.register_buffer("running_var", torch.ones(*shape))
        self.register_buffer("batches", torch.zeros(*shape[:-1], 1, dtype=torch.int64))

    def forward(self, x: Tensor) -> Tensor:
        running_std = (self.running_var + self.EPS).sqrt()
        if not (self.learning or (self.follows_batch and self.updating)):
            return torch.addcmul(self.bias, x - self.running_mean, self.weight / running_std)
        mean = x.mean(-2, keepdim=True)
        centred = x - mean
        var = centred.square().sum(-2, keepdim=True) / max(x.shape[-2] - 1, 1)
        std = (var + self.EPS).sqrt()
        with torch.no_grad():
            warm = self.batches >= self.warmup
            ratio = torch.where(warm, (std / running_std).clamp(1 / self.MAX_RATIO, self.MAX_RATIO), 1)
            shift = ((mean - self.running_mean) / running_std).clamp(-self.MAX_SHIFT, self.MAX_SHIFT) * warm
            if not self.follows_batch:
                self._track(mean.view_as(self.bias), var.view_as(self.bias))
        return torch.addcmul(self.bias + self.weight * shift, centred, self.weight * ratio / std)

    def _track(self, mean: Tensor, var: Tensor) -> None:
        self.renew(
            running_mean=self.running_mean + self.MOMENTUM * (mean - self.running_mean),
            running_var=self.running_var + self.MOMENTUM * (var - self.running_var),
            batches=self.batches + 1,
        )

    def views(self, i: int) -> dict[str, Tensor]:
        """In a layer for n networks, return network i's tensors, shaped as a single network's."""
        return {name: tensor[i, 0] for name, tensor in self.state_dict().items()}


class ChannelNorm(nn.LayerNorm):
    """A layer norm over the channels of each pixel of (B, C, H, W), as PQN has after a convolution."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class UnitLinear(nn.Linear):
    """A linear layer whose units' incoming weights have length 1. The engine restores that after a step."""

    unit_axis = -1

    def reset_parameters(self) -> None:
        nn.init.orthogonal_(self.weight)
        to_unit_length(self.weight.detach(), self.unit_axis)
        if self.bias is not None:
            nn.init.zeros_(self.bias)


def unit_axes(root: nn.Module) -> dict[str, int]:
    """Name the weights that are kept at length 1, each with the axis along which it is measured."""
    axes = {f"{path}.weight": getattr(each, "unit_axis", None) for path, each in root.named_modules()}
    return {name: axis for name, axis in axes.items() if axis is not None}


def to_unit_length(weight: Tensor, axis: int) -> None:
    weight.mul_(weight.square().sum(axis, keepdim=True).clamp(min=1e-24).rsqrt())
