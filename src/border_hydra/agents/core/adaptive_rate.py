"""A learning rate that adapts to the policy's KL divergence, as in RSL-RL's PPO."""

import torch
from torch import Tensor, nn

FACTOR = 1.5


class AdaptiveRate(nn.Module):
    """Holds `scale`, the factor on the optimizer's rate `lr`, which keeps the rate within its bounds."""

    scale: Tensor
    desired_kl: Tensor
    least: Tensor
    most: Tensor

    def __init__(self, desired_kl: float, lr: float, min_lr: float, max_lr: float) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(()))
        for name, value in {"desired_kl": desired_kl, "least": min_lr / lr, "most": max_lr / lr}.items():
            self.register_buffer(name, torch.tensor(value), persistent=False)

    def next_scale(self, kl: Tensor, adapts: Tensor) -> Tensor:
        """Where it `adapts`, lower the scale above twice the desired KL, and raise it below half of that."""
        factor = torch.where(kl > 2 * self.desired_kl, 1 / FACTOR, 1.0)
        factor = torch.where(kl < self.desired_kl / 2, FACTOR, factor)
        # The bounds hold in every step, since a population or a schedule may have moved them.
        return (torch.where(adapts, factor, 1.0) * self.scale).clamp(self.least, self.most)
