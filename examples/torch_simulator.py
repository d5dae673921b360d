"""A batched simulator of your own, in torch. Its config is env/torch_simulator.yaml.

border-hydra --config-dir examples agent=ppo env=torch_simulator
"""

from typing import Any, ClassVar

import gymnasium as gym
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor


class Pucks:
    """Push each of `num_envs` pucks to the centre of its table and hold it there, for 100 steps.

    A step pays up to 1, for being close. A puck that slides off the table ends its episode.
    """

    # The step that ends an episode already returns the next one's first observation.
    metadata: ClassVar = {"autoreset_mode": AutoresetMode.SAME_STEP}
    single_observation_space = gym.spaces.Box(-3.0, 3.0, (4,))  # position and velocity
    single_action_space = gym.spaces.Box(-1.0, 1.0, (2,))  # force

    def __init__(self, num_envs: int, max_episode_steps: int = 100, device: str = "cpu") -> None:
        self.num_envs, self.max_episode_steps, self.device = num_envs, max_episode_steps, device
        self.generator = torch.Generator(device)

    def reset(self, *, seed: int, options: Any = None) -> tuple[Tensor, dict]:
        self.generator.manual_seed(seed)
        self.state = self._starts()
        self.steps = torch.zeros(self.num_envs, dtype=torch.int64, device=self.device)
        return self.state, {}

    def step(self, force: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict]:
        velocity = 0.95 * self.state[:, 2:] + 0.1 * force.clamp(-1, 1)
        position = self.state[:, :2] + 0.1 * velocity
        last, distance = torch.cat([position, velocity], dim=1), position.norm(dim=1)
        self.steps += 1
        terminated, truncated = distance > 2, self.steps >= self.max_episode_steps
        ended = terminated | truncated
        self.state = torch.where(ended[:, None], self._starts(), last)
        self.steps *= ~ended
        return self.state, torch.exp(-2 * distance), terminated, truncated, {"final_obs": last}

    def _starts(self) -> Tensor:
        return 2 * torch.rand(self.num_envs, 4, generator=self.generator, device=self.device) - 1
