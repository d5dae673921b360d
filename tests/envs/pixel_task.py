"""A task that can be solved from pixels alone: `env.id=tests.envs.pixel_task:Signal-v0`.

Each step lights the left or the right half of the screen, and pays 1 for naming the half that is lit now.
The three older frames in the stack are distractions. Guessing scores 5 of 10.
"""

import gymnasium as gym
import numpy as np

ID = "tests.envs.pixel_task:Signal-v0"
STEPS = 10


class Signal(gym.Env):
    def __init__(self):
        self.observation_space = gym.spaces.Box(0, 255, (84, 84), np.uint8)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._draw(), {}

    def step(self, action):
        reward = float(action == self.side)
        self.steps += 1
        return self._draw(), reward, self.steps == STEPS, False, {}

    def _draw(self):
        self.side = int(self.np_random.integers(2))
        frame = self.np_random.integers(0, 16, (84, 84), np.uint8)
        frame[:, 42 * self.side : 42 * (self.side + 1)] += 224
        return frame


def stacked():
    return gym.wrappers.FrameStackObservation(Signal(), 4)


if "Signal-v0" not in gym.registry:
    gym.register("Signal-v0", stacked)
