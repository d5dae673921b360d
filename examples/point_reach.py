"""An environment of your own. Its config is env/point_reach.yaml.

border-hydra --config-dir examples agent=sac env=point_reach
"""

from typing import Any

import gymnasium as gym
import numpy as np


class PointReach(gym.Env):
    """Steer a point in a square to the centre. Each step costs the distance that is left."""

    def __init__(self, speed: float = 0.1) -> None:
        self.speed = speed
        self.observation_space = gym.spaces.Box(-1.0, 1.0, (2,))
        self.action_space = gym.spaces.Box(-1.0, 1.0, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.position.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.position = np.clip(self.position + self.speed * action, -1, 1).astype(np.float32)
        distance = float(np.linalg.norm(self.position))
        arrived = distance < 0.1
        return self.position.copy(), -distance, arrived, False, {"is_success": arrived}


gym.register("PointReach-v0", entry_point=PointReach, max_episode_steps=50)
