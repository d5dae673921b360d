"""The suite that the defaults are tuned on, and our own tasks in real units. The peers import this too."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


class Task(NamedTuple):
    env_id: str
    env_steps: int  # of the agents that learn from replay
    discrete: bool = False

    @property
    def agents(self) -> tuple[str, ...]:
        return ("dqn", "ppo") if self.discrete else ("sac", "td3", "ppo")

    def budget(self, agent: str) -> int:
        return PPO_STEPS if agent == "ppo" else self.env_steps


PPO_STEPS = 24 * 2048  # whole rollouts, in both libraries
TUNED = {
    "cartpole": Task("CartPole-v1", 30_000, discrete=True),
    "acrobot": Task("Acrobot-v1", 16_000, discrete=True),
    "lunarlander": Task("LunarLander-v3", 50_000, discrete=True),
    "frozenlake": Task("FrozenLake-v1", 30_000, discrete=True),
    "maintenance": Task(f"{__name__}:Maintenance-v0", 30_000, discrete=True),
    "pendulum": Task("Pendulum-v1", 5000),
    "reacher": Task("Reacher-v5", 8000),
    "hopper": Task("Hopper-v5", 10_000),
    "heating": Task(f"{__name__}:Heating-v0", 5000),
    "infusion": Task(f"{__name__}:Infusion-v0", 5000),
}
UNSEEN = {
    "taxi": Task("Taxi-v4", 50_000, discrete=True),
    "double-pendulum": Task("InvertedDoublePendulum-v5", 5000),
    "lunarlander-continuous": Task("LunarLanderContinuous-v3", 5000),
}
SUITE = TUNED | UNSEEN


class Heating(gym.Env):
    """Keep a house at 294 K for two days, an hour a step, while the price of electricity swings.

    Observed: kelvin indoors and outdoors, dollars a joule, and the second of the day. The action is in watts.
    """

    observation_space = Box(0, np.inf, (4,))
    action_space = Box(0, 9000, (1,))
    LOSS, CAPACITY = 250.0, 1.2e7  # W/K and J/K

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.hour = int(self.np_random.integers(24))
        self.indoors, self.climate = self.np_random.uniform((290, 272), (297, 286))
        return self._observe(), {}

    def step(self, action: np.ndarray) -> Step:
        watts = float(np.clip(action[0], 0, 9000))
        bill = self.price * watts * 3600
        self.indoors += (watts - self.LOSS * (self.indoors - self.outdoors)) * 3600 / self.CAPACITY
        self.hour += 1
        return self._observe(), -bill - 0.15 * (self.indoors - 294) ** 2, False, False, {}

    def _observe(self) -> np.ndarray:
        angle = 2 * np.pi * self.hour / 24
        self.outdoors = self.climate - 4 * np.cos(angle - 1) + self.np_random.normal(0, 0.3)
        self.price = 4e-8 * (1 - 0.6 * np.cos(angle - 1.5))
        return np.float32([self.indoors, self.outdoors, self.price, self.hour % 24 * 3600])


class Infusion(gym.Env):
    """Hold a drug near 8 µmol/L for 40 hours. Twice that ends the treatment.

    Observed: mol/L in the blood, mol on its way there, and the patient's kilograms. The action is in
    mol an hour, and the reward in quality-adjusted years.
    """

    observation_space = Box(0, np.inf, (3,))
    action_space = Box(0, 3e-4, (1,))
    TARGET = 8e-6

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.blood, self.depot, self.weight = 0.0, 0.0, self.np_random.uniform(45, 110)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> Step:
        self.depot += float(np.clip(action[0], 0, 3e-4))
        absorbed = 0.4 * self.depot
        self.depot -= absorbed
        self.blood = self.blood * self.np_random.uniform(0.8, 0.9) + absorbed / (0.7 * self.weight)
        toxic = self.blood > 2 * self.TARGET
        benefit = 2e-4 * np.exp(-(((self.blood / self.TARGET - 1) / 0.25) ** 2))
        return self._observe(), -1e-3 if toxic else float(benefit), bool(toxic), False, {}

    def _observe(self) -> np.ndarray:
        return np.float32([self.blood, self.depot, self.weight])


class Maintenance(gym.Env):
    """Run a pump, service it or replace it, a day a step for 100 days. A breakdown is rare and dear.

    Observed: hours since the last service, vibration in m/s, and the bearing's kelvin. Rewards are
    in dollars.
    """

    observation_space = Box(0, np.inf, (3,))
    action_space = Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.hours, self.wear = 0.0, self.np_random.uniform(0, 0.5)
        return self._observe(), {}

    def step(self, action: int) -> Step:
        if action == 1:
            self.hours, self.wear, dollars = 0.0, 0.5 * self.wear, -2000.0
        elif action == 2:
            self.hours, self.wear, dollars = 0.0, 0.0, -9000.0
        elif self.np_random.random() < 0.25 * self.wear**4:
            self.hours, self.wear, dollars = 0.0, 0.0, -40_000.0
        else:
            self.hours, dollars = self.hours + 24, 3000 * (1 - 0.4 * self.wear)
            self.wear = min(1.0, self.wear + self.np_random.exponential(0.04))
        return self._observe(), dollars, False, False, {}

    def _observe(self) -> np.ndarray:
        vibration, kelvin = self.np_random.normal((2e-3 + 6e-3 * self.wear, 330 + 25 * self.wear), (3e-4, 3))
        return np.float32([self.hours, vibration, kelvin])


class Irrigation(gym.Env):
    """Water four beds for 40 days, so that their roots stay at 50 mm of moisture. No sensor measures that.

    `policy` has the mm that each bed will lose to the sun today, and the action is the mm of water for each.
    With `soil`, `critic` has what only a simulator knows: the water on its way down, and that at the roots.
    """

    action_space = Box(0, 10, (4,))

    def __init__(self, soil: bool = True) -> None:
        hidden = {"critic": Box(-np.inf, np.inf, (8,))} if soil else {}
        self.observation_space = Dict({"policy": Box(1, 9, (4,))} | hidden)
        self.soil = soil

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.seeping, self.roots = np.zeros(4), self.np_random.normal(50, 8, 4)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        stress = np.mean((self.roots - 50) ** 2) / 100
        self.roots += 0.5 * self.seeping - 0.1 * (self.roots - 50) + self.np_random.normal(0, 1, 4)
        self.seeping = 0.5 * self.seeping + np.clip(action, 0, 10) - self.sun
        return self._observe(), -float(stress), False, False, {}

    def _observe(self) -> dict[str, np.ndarray]:
        self.sun = self.np_random.uniform(1, 9, 4)
        hidden = {"critic": np.append(self.seeping, self.roots).astype(np.float32)} if self.soil else {}
        return {"policy": self.sun.astype(np.float32)} | hidden


gym.register("Irrigation-v0", Irrigation, max_episode_steps=40)
gym.register("Heating-v0", Heating, max_episode_steps=48)
gym.register("Infusion-v0", Infusion, max_episode_steps=40)
gym.register("Maintenance-v0", Maintenance, max_episode_steps=100)


class Wall(gym.Env):
    """Walk four steps ahead, and round a wall that stands after the second. Either side will do."""

    observation_space = gym.spaces.Box(-2, 4, (2,))  # sideways and ahead
    action_space = gym.spaces.Box(-0.45, 0.45, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.place = np.float32([self.np_random.uniform(-0.1, 0.1), 0])
        return self.place, {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.place = self.place + np.float32([action[0], 1])
        crashed, arrived = self.place[1] == 2 and abs(self.place[0]) < 0.6, self.place[1] == 4
        return self.place, float(arrived), bool(crashed or arrived), False, {}

    @classmethod
    def demonstrations(cls, episodes: int) -> dict[str, np.ndarray]:
        """Half go left and half right, with an unsteady hand."""
        env, rng, rows = cls(), np.random.default_rng(0), []
        for episode in range(episodes):
            obs, side = env.reset(seed=episode)[0], rng.choice([-0.8, 0.8])
            for aim in (side, side, 0, 0):
                action = np.clip(aim - obs[:1] + 0.02 * rng.normal(), -0.45, 0.45)
                rows.append((obs, action, episode))
                obs = env.step(action)[0]
        return dict(zip(("obs", "action", "episode"), map(np.array, zip(*rows, strict=True)), strict=True))
