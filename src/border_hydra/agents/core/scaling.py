"""Converts observations, rewards and values between the task's units and the networks'.

`jobs/scaling.py` decides what a run scales. No constant here has a unit, so a task in other units gives the
networks the same numbers.
"""

import torch
from torch import Tensor, nn

from border_hydra.agents.core.batch import Batch
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.actions import UNBOUNDED
from border_hydra.networks.action_units import ActionUnits

LIMIT = 10.0  # scaled observations are clipped to ±LIMIT, as are rewards with env.clip_normalized


class Scaling(nn.Module):
    """Holds the statistics that an agent scales by, as `agent.scaling`. `training/statistics.py` fills them.

    A scale of 0 marks something that has not varied yet. Actions stay in the task's units up to the
    networks: the built-in actors and critics convert them, and `actions` does that for any other.
    """

    obs_mean: Tensor
    obs_scale: Tensor
    obs_count: Tensor  # `UNBOUNDED` if the statistics are fixed
    obs_limit: Tensor
    return_mean: Tensor
    return_scale: Tensor
    return_count: Tensor
    actor_sees: Tensor | None

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.of_obs = spaces.standardized or spaces.scaled_bytes
        self.of_rewards, self.clips_rewards = spaces.scaled_rewards, spaces.clipped
        self.actions = ActionUnits(spaces)
        if spaces.standardized:
            self._add_statistics("obs", spaces.obs_shape)
            self.register_buffer("obs_limit", torch.tensor(LIMIT))
        elif spaces.scaled_bytes:
            divisors = torch.tensor(spaces.byte_divisors(), dtype=torch.float32)
            for name, value in {"mean": 0 * divisors, "scale": divisors, "limit": UNBOUNDED}.items():
                self.register_buffer(f"obs_{name}", torch.as_tensor(value), persistent=False)
        if spaces.scaled_rewards:
            self._add_statistics("return", ())
        sees = torch.ones(tuple(spaces.obs_shape), dtype=torch.bool) if spaces.privileged else None
        if sees is not None:
            for columns in spaces.obs_columns(privileged=True):
                sees[columns] = False
        self.register_buffer("actor_sees", sees, persistent=False)

    def obs(self, obs: Tensor) -> Tensor:
        """Standardise and clip a batch of observations."""
        return self._standardized(obs)[0]

    def without_privileged(self, obs: Tensor) -> Tensor:
        """Return the observations with 0 in each column that only critics see."""
        return obs if self.actor_sees is None else torch.where(self.actor_sees, obs, 0.0)

    def obs_divisor(self) -> Tensor:
        """Return each column's scale. It is infinite for one that has not varied, which then becomes 0."""
        return torch.where(self.obs_scale > 0, self.obs_scale, torch.inf)

    def reward(self, reward: Tensor) -> Tensor:
        """Convert a reward or a return to the networks' units. Subtracting a mean would change the task."""
        if not self.of_rewards:
            return reward
        return reward / torch.where(self.return_scale > 0, self.return_scale, 1.0)

    def value(self, value: Tensor) -> Tensor:
        """Convert a network's value to the units of the task's rewards."""
        return value * self.return_scale if self.of_rewards else value

    def batch(self, batch: Batch, in_rewards: tuple[str, ...] = ()) -> Batch:
        """Scale a batch for the losses. `in_rewards` names further fields that hold rewards or returns."""
        scaled = {name: self.reward(getattr(batch, name)) for name in ("reward", *in_rewards)}
        if self.of_rewards and self.clips_rewards:
            scaled["reward"] = scaled["reward"].clamp(-LIMIT, LIMIT)
        obs, next_obs = self._standardized(batch.obs, batch.next_obs)
        return batch._replace(obs=obs, next_obs=next_obs, **scaled)

    def _standardized(self, *observations: Tensor) -> list[Tensor]:
        if not self.of_obs:
            return list(observations)
        mean, divisor, low, high = self.obs_mean, self.obs_divisor(), -self.obs_limit, self.obs_limit
        return [((obs - mean) / divisor).clamp(low, high) for obs in observations]

    def _add_statistics(self, name: str, shape: tuple[int, ...]) -> None:
        self.register_buffer(f"{name}_mean", torch.zeros(tuple(shape)))
        self.register_buffer(f"{name}_scale", torch.zeros(tuple(shape)))
        self.register_buffer(f"{name}_count", torch.zeros(()))
