"""Tasks whose values are known in closed form."""

import gymnasium as gym
import numpy as np

BEST_ACTIONS = np.array([0.4, -0.4, 0.2])  # in each state of the continuous ring


class Ring(gym.Env):
    """Three states in a ring, where the best action pays 1.

    Discrete action 0 pays nothing, and a continuous one loses its squared distance from the state's best.

    Back at the start the episode terminates, if `ends`; otherwise the time limit cuts it there.
    """

    def __init__(self, ends, discrete):
        self.ends, self.discrete = ends, discrete
        self.observation_space = gym.spaces.Discrete(3)
        self.action_space = gym.spaces.Discrete(2) if discrete else gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action):
        reward = action if self.discrete else 1 - (action[0] - BEST_ACTIONS[self.state]) ** 2
        self.state = (self.state + 1) % 3
        return self.state, float(reward), self.ends and self.state == 0, False, {}


class Gamble(gym.Env):
    """One step. Action 0 pays 4; action 1 pays a uniform amount between 0 and 20."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), self.np_random.uniform(0, 20) if action else 4.0, True, False, {}


class Sowing(gym.Env):
    """An action pays a step later, if it matched the sign in `policy`. Only `critic` shows whether it did."""

    action_space = gym.spaces.Box(-1, 1, (1,))
    observation_space = gym.spaces.Dict(policy=action_space, critic=action_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sown = 0.0
        return self.observe(), {}

    def step(self, action):
        reward, self.sown = self.sown, float(action[0] * self.sign)
        return self.observe(), reward, False, False, {}

    def observe(self):
        self.sign = self.np_random.choice([-1.0, 1.0])
        return {"policy": np.float32([self.sign]), "critic": np.float32([self.sown])}


class Courier(gym.Env):
    """One step, which pays up to 3: for the vehicle and the flag that the observation names, and for a speed.

    With `masked`, the vehicle after the right one is out of order. `unit` multiplies the speeds.
    """

    observation_space = gym.spaces.Discrete(3)

    def __init__(self, masked=False, unit=1.0):
        self.masked, self.unit, spaces = masked, unit, gym.spaces
        rest = spaces.Tuple([spaces.Box(100 * unit, 300 * unit, (1,)), spaces.MultiBinary(1)])
        self.action_space = spaces.Dict([("vehicle", spaces.Discrete(3, start=5)), ("how", rest)])

    def best(self, state):
        return {"vehicle": 5 + state, "how": (np.float32([150 + 50 * state]), np.int8([state == 1]))}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(3))
        mask = [*(np.arange(3) != (self.state + 1) % 3), True, True]
        return self.state, {"action_mask": np.int8(mask)} if self.masked else {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert not (self.masked and action["vehicle"] == 5 + (self.state + 1) % 3)
        best, (speed, flag) = self.best(self.state), action["how"]
        off = (speed[0] / self.unit - best["how"][0][0]) / 100
        reward = (
            float(action["vehicle"] == best["vehicle"]) + float(flag[0] == best["how"][1][0]) + 1 - off**2
        )
        return self.state, float(reward), True, False, {}


gym.register("Sowing-v0", entry_point=Sowing, max_episode_steps=11)
gym.register("Courier-v0", entry_point=Courier)
gym.register("ValueRing-v0", entry_point=Ring, max_episode_steps=3)
gym.register("Gamble-v0", entry_point=Gamble)
