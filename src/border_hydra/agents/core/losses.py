"""Loss functions that several agents share. They take tensors, and hold no state."""

import torch
from torch import Tensor
from torch.nn import functional as F

from border_hydra.agents.core.base import Loss
from border_hydra.config.agents import CriticLoss
from border_hydra.networks import MultiCritic


def huber(abs_error: Tensor) -> Tensor:
    """Return the Huber loss of an absolute error e: e²/2 up to 1, then e − 1/2."""
    inner = abs_error.clamp(max=1.0)
    return inner * torch.sub(abs_error, inner, alpha=0.5)


def td_loss(q: Tensor, target: Tensor, weight: Tensor, kind: CriticLoss) -> Loss:
    """Return the weighted mean TD loss, with the absolute errors as priorities.

    `q` is (B,), or (n_nets, B) to average over several critics too.
    """
    each = (F.mse_loss if kind == "mse" else F.smooth_l1_loss)(q, target.expand_as(q), reduction="none")
    abs_error = (q.detach() - target).abs()
    return Loss((weight * each).mean(), priorities=abs_error if q.ndim == 1 else abs_error.mean(dim=0))


def categorical_td_loss(
    critic: MultiCritic, logits: Tensor, next_logits: Tensor, target: Tensor, discount: Tensor, weight: Tensor
) -> Loss:
    """Return the critics' mean cross-entropy with a distribution whose mean is `target`.

    It has the shape of the lowest target network's. The logits are (n_nets, B, atoms).
    """
    atoms = critic.atoms
    assert atoms is not None
    with torch.no_grad():
        wanted, clipped = atoms.backup(atoms.lowest(next_logits), discount, target, critic.tau)
        error = (atoms.mean(logits) - target).abs().mean(dim=0)
    each = -(wanted * logits.log_softmax(dim=-1)).sum(dim=-1)
    return Loss((weight * each).mean(), {"clipped_share": clipped.mean()}, error)


def with_cql_penalty(td: Loss, target: Tensor, gap: Tensor, weight: Tensor, strength: Tensor) -> Loss:
    """Add CQL's penalty to a TD loss. `gap` is logsumexp Q(s, ·) − Q(s, a) for the data's action a."""
    metrics = {"tgt_mean": target.mean(), "conservative_gap": gap.detach().mean()}
    return Loss(td.value + strength * (weight * gap).mean(), metrics, td.priorities)


def expectile_loss(error: Tensor, expectile: Tensor, weight: Tensor) -> Tensor:
    """Return the weighted mean of |expectile − 1(error < 0)|·error²."""
    return (weight * torch.where(error < 0, 1 - expectile, expectile) * error.square()).mean()


def quantile_huber_loss(quantiles: Tensor, percents: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    """Return the quantile Huber loss of the N `quantiles` (B, N), whose fractions τ are `percents`.

    It is summed over the quantiles, and averaged over the `targets` (B, N′).
    """
    error = targets.unsqueeze(1) - quantiles.unsqueeze(2)  # (B, N, N′)
    percents = percents.unsqueeze(2)
    each = torch.where(error < 0, 1 - percents, percents) * huber(error.abs())
    return (weight * each.mean(dim=2).sum(dim=1)).mean()


def mean_preserving_loss(quantiles: Tensor, percents: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    """Fit the quantiles' spread with the quantile Huber loss, and their mean with a squared error.

    The quantile loss alone would misjudge the mean, since a few quantiles hardly see a rare outcome.
    """
    mean = quantiles.mean(dim=1, keepdim=True)
    spread = quantile_huber_loss(quantiles - mean + mean.detach(), percents, targets, weight)
    error = (mean.squeeze(1) - targets.mean(dim=1)).square()
    return spread + quantiles.shape[1] / 2 * (weight * error).mean()


def advantage_weights(advantage: Tensor, inv_lambda: Tensor, exp_adv_max: Tensor, softmax: bool) -> Tensor:
    """Return min(exp(A/λ), exp_adv_max), or a softmax over the batch that averages 1."""
    scaled = inv_lambda * advantage
    return scaled.softmax(dim=0) * len(scaled) if softmax else scaled.exp().minimum(exp_adv_max)


def generalized_advantages(errors: Tensor, carry: Tensor) -> Tensor:
    """Return Aₜ = δₜ + carryₜ·Aₜ₊₁ along the first axis. `carry` is γλ, or 0 at an episode's end."""
    advantages = [torch.zeros_like(errors[0])]
    for error, share in zip(errors.flip(0), carry.flip(0), strict=True):
        advantages.append(torch.addcmul(error, share, advantages[-1]))
    return torch.stack(advantages[:0:-1])
