"""Actors for continuous actions: Border's Gaussian one, and a deterministic one."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from border_hydra.config.parts import ActorConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.networks.action_limit import ActionBounds
from border_hydra.networks.build import check_size
from border_hydra.networks.files import named_weights
from border_hydra.networks.mlp import Mlp
from border_hydra.networks.privileged import build_actor_network

HALF_LOG_2PI = math.log(2 * math.pi) / 2


@dataclass(frozen=True)
class Gaussian:
    """π(·|s) for a batch of observations: a diagonal Gaussian, passed through the action limit."""

    mean: Tensor
    log_std: Tensor
    limit: ActionBounds

    def sample(self, noise: Tensor) -> Tensor:
        """Return the actions that standard normal `noise` leads to, differentiable in the policy."""
        return self.limit(torch.addcmul(self.mean, self.log_std.exp(), noise))

    def sample_with_log_prob(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        # Under a clamp this is the density of the draw before clamping. That of the clamped action would
        # pay SAC without end for moving the mean away from the bound.
        u = torch.addcmul(self.mean, self.log_std.exp(), noise)
        return self.limit(u), self._log_density(u, noise)

    def log_prob(self, action: Tensor) -> Tensor:
        u = self.limit.inverse(action)
        return self._log_density(u, (u - self.mean) / self.log_std.exp())

    def _log_density(self, u: Tensor, z: Tensor) -> Tensor:
        negative_log_prob = torch.add(self.log_std, z.square(), alpha=0.5)
        if self.limit.any_squashed:
            negative_log_prob = negative_log_prob + self.limit.log_slope(u)
        return -HALF_LOG_2PI * u.shape[-1] - negative_log_prob.sum(dim=-1)


class GaussianActor(nn.Module):
    """Maps observations to a `Gaussian` policy.

    With `actor.kind=mlp2` the network outputs the mean and then the log std. With `mlp3` it outputs the mean
    alone, and the log std is a parameter.
    """

    min_log_std: Tensor
    max_log_std: Tensor

    def __init__(self, config: ActorConfig, spaces: Spaces) -> None:
        super().__init__()
        if spaces.actions.kind != "continuous":
            raise InputError(
                f"A Gaussian actor needs continuous actions, not {spaces.action}. Try agent=dqn."
            )
        self.config = config
        self.action_dim = size = spaces.action_dim
        self.free_std = config.kind == "mlp3"
        check_size(config.policy_config.out_dim, size, "actor.policy_config.out_dim")
        # The two heads of Border's Mlp2 are one layer here, split in `weight_files`.
        network = replace(config.policy_config, activation_out="none", out_dim=None)
        out_dim = size if self.free_std else 2 * size
        self.net = build_actor_network(network, spaces, out_dim, "actor.policy_config")
        if self.free_std:
            self.head2 = nn.Parameter(torch.zeros(1, size))
        self.limit = ActionBounds(config.action_limit, spaces, "actor.action_limit")
        self.register_buffer("min_log_std", torch.tensor(float(config.min_log_std)), persistent=False)
        self.register_buffer("max_log_std", torch.tensor(float(config.max_log_std)), persistent=False)

    def forward(self, obs: Tensor) -> Gaussian:
        out = self.net(obs)
        mean, log_std = (out, self.head2) if self.free_std else out.chunk(2, dim=-1)
        return Gaussian(mean, log_std.clamp(self.min_log_std, self.max_log_std), self.limit)

    def act(self, obs: Tensor) -> Tensor:
        """Return the deterministic action: the mean, brought within the bounds."""
        return self.limit(self.net(obs)[..., : self.action_dim])

    def weight_files(self) -> dict[str, dict[str, Tensor]]:
        views = named_weights(self.net, "actor.")
        if self.free_std:
            views["actor.head2"] = self.head2.detach()
        elif isinstance(self.net, Mlp):
            for part in ("weight", "bias"):
                heads = views.pop(f"actor.mlp.ln{len(self.net.config.units)}.{part}")
                views[f"actor.mean.{part}"] = heads[: self.action_dim]
                views[f"actor.std.{part}"] = heads[self.action_dim :]
        return {"actor.pt": views}


class DeterministicActor(nn.Module):
    """Maps observations to actions within the bounds, as in TD3."""

    half_range: Tensor

    def __init__(self, config: ActorConfig, spaces: Spaces) -> None:
        super().__init__()
        self.config, self.action_dim = config, spaces.action_dim
        network = replace(config.policy_config, activation_out="none")
        self.net = build_actor_network(network, spaces, self.action_dim, "actor.policy_config")
        self.limit = limit = ActionBounds(config.action_limit, spaces, "actor.action_limit")
        unit = torch.ones(()) if limit.units.identity else limit.units.scale
        self.register_buffer(
            "half_range", ((limit.high - limit.low) / 2).where(limit.bounded, unit), persistent=False
        )

    def act(self, obs: Tensor) -> Tensor:
        return self.limit(self.net(obs))

    def act_with_noise(self, obs: Tensor, noise: Tensor) -> Tensor:
        """Return the action plus `noise`, which is in units of half the range, clamped to the bounds."""
        return torch.addcmul(self.act(obs), self.half_range, noise).clamp(self.limit.low, self.limit.high)

    def weight_files(self) -> dict[str, dict[str, Tensor]]:
        return {"actor.pt": named_weights(self.net, "actor.")}
