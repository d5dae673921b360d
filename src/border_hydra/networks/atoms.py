"""The categorical critic's support (Bellemare et al. 2017): a value is a distribution over atoms."""

import torch
from torch import Tensor

from border_hydra.networks.training_layer import TrainingLayer


class Atoms(TrainingLayer):
    """Evenly spaced values from −limit to limit.

    Scaled returns start within the limit, but a value that counts what follows a time limit may lie far
    beyond. Clipping it would change the best policy, so the limit moves out by what targets lose to it.
    """

    grid: Tensor
    limit: Tensor

    def __init__(self, count: int, limit: float) -> None:
        super().__init__()
        self.register_buffer("grid", torch.linspace(-1, 1, count), persistent=False)
        self.register_buffer("limit", torch.tensor(float(limit)))

    def mean(self, logits: Tensor) -> Tensor:
        """Return the mean of each distribution: (…, atoms) → (…)."""
        return self.limit * (logits.softmax(dim=-1) * self.grid).sum(dim=-1)

    def lowest(self, logits: Tensor) -> Tensor:
        """Return the probabilities of the critic with the lowest mean: (critics, B, atoms) → (B, atoms)."""
        lowest = self.mean(logits).argmin(dim=0).view(1, -1, 1).expand(1, -1, len(self.grid))
        return logits.softmax(dim=-1).gather(0, lowest).squeeze(0)

    def backup(self, later: Tensor, discount: Tensor, target: Tensor, rate: Tensor) -> tuple[Tensor, Tensor]:
        """Shrink the distributions `later` by the discount, move their means to `target`, and project them.

        Return the new probabilities, (B, atoms), and the share of each row's that was clipped. In an update,
        the limit grows by `rate` times the most that a row's mean lost, as a value at the edge would have.
        """
        centred = self.grid - (later * self.grid).sum(dim=1, keepdim=True)
        moved = torch.addcmul((target / self.limit).unsqueeze(1), discount.unsqueeze(1), centred)
        beyond = (moved.abs() - 1).relu()
        if self.updating:
            self.renew(limit=self.limit * (1 + rate * (later * beyond).sum(dim=1).amax()))
        place = (moved.clamp(-1, 1) + 1) * ((len(self.grid) - 1) / 2)
        project = project_by_index if later.is_cpu else project_densely
        return project(later, place), (later * (beyond > 0)).sum(dim=1)


def project_by_index(probabilities: Tensor, place: Tensor) -> Tensor:
    """Split each probability between the two whole places around its own, which keeps the mean."""
    below = place.long().clamp(0, place.shape[1] - 2)
    upper = probabilities * (place - below)
    projected = torch.zeros_like(probabilities).scatter_add(1, below, probabilities - upper)
    return projected.scatter_add(1, below + 1, upper)


def project_densely(probabilities: Tensor, place: Tensor) -> Tensor:
    """Do the same with more arithmetic. On a GPU, `scatter_add` sums in an order that does not repeat."""
    distance = (place.unsqueeze(2) - torch.arange(place.shape[1], device=place.device)).abs()
    return (probabilities.unsqueeze(2) * (1 - distance).relu()).sum(dim=1)
