"""An environment with a cost in its info. Its config is env/speed_limit.yaml.

border-hydra --config-dir examples agent=lagrangian_ppo env=speed_limit agent.cost_limit=3
"""

from typing import Any

import gymnasium as gym
import numpy as np


class SpeedLimit(gym.Env):
    """Drive 20 stretches of road, each with a risk in [0, 1]. A step pays its speed, and costs speed × risk.

    Full speed returns 20 and costs 10. For a cost of c, the best return is √(40·c): drive where it is safest.
    """

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0.0, 1.0, (1,))
        self.action_space = gym.spaces.Box(0.0, 1.0, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.risk = self.np_random.random()
        return np.float32([self.risk]), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        speed = float(action[0])
        cost, self.risk = speed * self.risk, self.np_random.random()
        return np.float32([self.risk]), speed, False, False, {"cost": cost}


gym.register("SpeedLimit-v0", entry_point=SpeedLimit, max_episode_steps=20)
