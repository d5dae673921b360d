"""The losses that agents share: tensors in, tensors out."""

import torch
from torch import Tensor
from torch.nn import functional as F

from border_hydra.agents.core.base import Loss
from border_hydra.config.agents import CriticLoss


def huber(size: Tensor) -> Tensor:
    """Of an absolute error e: e²/2 up to 1, then e − 1/2."""
    inner = size.clamp(max=1.0)
    return inner * torch.sub(size, inner, alpha=0.5)


def td_loss(q: Tensor, target: Tensor, weight: Tensor, kind: CriticLoss) -> Loss:
    """The mean over the batch and, where `q` is (n_nets, B) rather than (B,), over the critics."""
    each = (F.mse_loss if kind == "mse" else F.smooth_l1_loss)(q, target.expand_as(q), reduction="none")
    size = (q.detach() - target).abs()
    return Loss((weight * each).mean(), priorities=size if q.ndim == 1 else size.mean(dim=0))


def with_penalty(td: Loss, target: Tensor, gap: Tensor, weight: Tensor, strength: Tensor) -> Loss:
    """CQL's loss. `gap` is how far the soft maximum of the actions' values lies above the data's action's."""
    metrics = {"tgt_mean": target.mean(), "conservative_gap": gap.detach().mean()}
    return Loss(td.value + strength * (weight * gap).mean(), metrics, td.priorities)


def expectile_loss(error: Tensor, expectile: Tensor, weight: Tensor) -> Tensor:
    """|expectile − 1(u < 0)|·u²."""
    return (weight * torch.where(error < 0, 1 - expectile, expectile) * error.square()).mean()


def quantile_huber_loss(quantiles: Tensor, percents: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    """Summed over the N `quantiles` (B, N) at `percents`, and averaged over the `targets` (B, N′)."""
    error = targets.unsqueeze(1) - quantiles.unsqueeze(2)  # (B, N, N′)
    percents = percents.unsqueeze(2)
    each = torch.where(error < 0, 1 - percents, percents) * huber(error.abs())
    return (weight * each.mean(dim=2).sum(dim=1)).mean()


def mean_preserving_loss(quantiles: Tensor, percents: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    """The quantile loss sets the quantiles' spread, and a squared error their mean.

    On its own it would misjudge the mean, since a few quantiles with a Huber loss hardly see a rare outcome.
    """
    mean = quantiles.mean(dim=1, keepdim=True)
    spread = quantile_huber_loss(quantiles - mean + mean.detach(), percents, targets, weight)
    error = (mean.squeeze(1) - targets.mean(dim=1)).square()
    return spread + quantiles.shape[1] / 2 * (weight * error).mean()


def advantage_weights(advantage: Tensor, inv_lambda: Tensor, exp_adv_max: Tensor, softmax: bool) -> Tensor:
    """min(exp(A/λ), exp_adv_max), or a softmax over the batch that averages 1."""
    scaled = inv_lambda * advantage
    return scaled.softmax(dim=0) * len(scaled) if softmax else scaled.exp().minimum(exp_adv_max)


def generalized_advantages(errors: Tensor, carry: Tensor) -> Tensor:
    """Aₜ = δₜ + carryₜ·Aₜ₊₁ along the first axis, where `carry` is γλ, or 0 at an episode's last step."""
    advantages = [torch.zeros_like(errors[0])]
    for error, share in zip(errors.flip(0), carry.flip(0), strict=True):
        advantages.append(torch.addcmul(error, share, advantages[-1]))
    return torch.stack(advantages[:0:-1])
