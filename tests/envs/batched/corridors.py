"""One task, as a single environment and behind each convention of batched ones. All reuse their arrays.

A walker starts in cell 0 or 1 of a corridor, in turn. Action 1 moves it right and action 0 leaves it there.
Reaching cell 3 pays 1 and terminates, and an episode is cut off after three steps.
"""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from pettingzoo import ParallelEnv

GOAL, LIMIT = 3, 3
CELLS = Box(0.0, 1.0, (GOAL + 1,))
ONE_HOT = np.eye(GOAL + 1, dtype=np.float32)


def q_values(gamma):
    """For cells 0 to 2. Moving is worth the goal's discounted 1, and staying puts that off by a step."""
    moving = gamma ** np.arange(GOAL - 1, -1, -1)
    return np.stack([gamma * moving, moving], axis=1)


class Corridor(gym.Env):
    observation_space, action_space = CELLS, Discrete(2)

    def __init__(self, masked=None):
        self.obs, self.episodes, self.masked = np.zeros(GOAL + 1, np.float32), 0, masked
        if masked == "method":
            self.action_masks = self._mask
        elif masked == "observation":
            self.observation_space = Dict(cells=CELLS, action_mask=gym.spaces.MultiBinary(2))

    def state_dict(self):
        return {name: getattr(self, name, 0) for name in ("episodes", "cell", "steps")}

    def load_state_dict(self, state):
        vars(self).update(state)

    def reset(self, *, seed=None, options=None):
        self.cell, self.steps = self.episodes % 2, 0
        self.episodes += 1
        return self._observe()

    def step(self, action):
        assert not self.masked or self._mask()[action]
        self.cell, self.steps = self.cell + int(action), self.steps + 1
        obs, info = self._observe()
        reached = self.cell == GOAL
        return (
            obs,
            float(reached),
            reached,
            self.steps == LIMIT,
            info | {"is_success": reached, "cell": self.cell},
        )

    def _mask(self):
        """It may not stay in cell 1."""
        return np.array([self.cell != 1, True])

    def _observe(self):
        self.obs[:] = ONE_HOT[self.cell]
        if self.masked == "observation":
            return {"cells": self.obs, "action_mask": self._mask().astype(np.int8)}, {}
        return self.obs, {"action_mask": self._mask()} if self.masked == "info" else {}


def single(masked=None):
    return Corridor(masked)


class _FreshArrays(gym.ObservationWrapper):
    """Gymnasium keeps a last observation as it was given, so the reset must not overwrite it."""

    def observation(self, observation):
        return (
            {k: v.copy() for k, v in observation.items()}
            if isinstance(observation, dict)
            else observation.copy()
        )


def gymnasium(num_envs, mode="NextStep", masked=None, kind="SyncVectorEnv"):
    makers = [lambda: _FreshArrays(Corridor(masked))] * num_envs
    return getattr(gym.vector, kind)(makers, copy=False, autoreset_mode=mode)


class Tensors:
    """Resets in the step that ends an episode. Each subclass tells of that in its own way."""

    single_observation_space, single_action_space = CELLS, Discrete(2)

    def __init__(self, num_envs):
        self.num_envs, self.extras = num_envs, {}
        self.cell, self.steps, self.episodes = torch.zeros(3, num_envs, dtype=torch.int64)
        self.obs, self.reward = torch.zeros(num_envs, GOAL + 1), torch.zeros(num_envs)

    def reset(self, *, seed=None, options=None):
        self._restart(torch.ones(self.num_envs, dtype=torch.bool))
        return self._observe(), self.extras

    def step(self, actions):
        assert isinstance(actions, torch.Tensor)
        self.cell += actions
        self.steps += 1
        terminated, truncated = self.cell == GOAL, self.steps == LIMIT
        self.reward[:] = terminated
        self._end(terminated | truncated)
        return self._observe(), self.reward, terminated, truncated, self.extras

    def _end(self, ended):
        self._restart(ended)

    def _restart(self, rows):
        self.cell[rows], self.steps[rows] = self.episodes[rows] % 2, 0
        self.episodes[rows] += 1

    def _observe(self):
        self.obs[:] = torch.from_numpy(ONE_HOT)[self.cell]
        return self.obs


class IsaacLike(Tensors, gym.Env):
    """Its `final_obs` has a row for every copy, and is left in the extras on later steps."""

    is_vector_env = True

    def __init__(self, num_envs, final_obs=True, finite_horizon=False):
        super().__init__(num_envs)
        self.cfg = SimpleNamespace(compute_final_obs=final_obs, is_finite_horizon=finite_horizon)

    def _end(self, ended):
        if self.cfg.compute_final_obs and ended.any():
            self.extras["final_obs"] = torch.where(ended[:, None], self._observe(), torch.nan)
        self._restart(ended)


class ManiSkillLike(Tensors, VectorEnv):
    """It declares no autoreset mode, and has the names of Gymnasium 0.29."""

    def _end(self, ended):
        self.extras = {"success": torch.zeros_like(ended)}
        if ended.any():
            self.extras |= {"final_observation": self._observe().clone(), "_final_observation": ended}
            self.extras["final_info"] = {"success": self.cell == GOAL}
        self._restart(ended)


class Careless(Tensors):
    """A next-step simulator whose rows that only reset have a reward and flags all the same."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def reset(self, **kwargs):
        self.waiting = torch.zeros(self.num_envs, dtype=torch.bool)
        return super().reset(**kwargs)

    def step(self, actions):
        self.cell += actions * ~self.waiting
        self.steps += 1
        self._restart(self.waiting)
        terminated, truncated, waited = self.cell == GOAL, self.steps == LIMIT, self.waiting
        self.waiting, self.reward[:] = terminated | truncated, torch.where(waited, 1e6, terminated)
        return self._observe(), self.reward, terminated | waited, truncated, {}


class Walkers(ParallelEnv):
    """A team, each of whose agents has a corridor and leaves once its own episode has ended."""

    metadata = {"name": "walkers"}  # noqa: RUF012

    def __init__(self, size=2, masked=None):
        self.corridors = {f"walker_{n}": Corridor(masked) for n in range(size)}
        self.possible_agents = list(self.corridors)

    def observation_space(self, agent):
        return self.corridors[agent].observation_space

    def action_space(self, agent):
        return self.corridors[agent].action_space

    def reset(self, seed=None, options=None):
        """The first agent starts in cell 0 or 1 as the seed says, the second in the other, and so on."""
        self.agents = list(self.possible_agents)
        for number, corridor in enumerate(self.corridors.values()):
            corridor.episodes = (seed or 0) + number
        return self._by_field({agent: corridor.reset() for agent, corridor in self.corridors.items()})

    def step(self, actions):
        assert sorted(actions) == self.agents
        results = {agent: self.corridors[agent].step(action) for agent, action in actions.items()}
        self.agents = [agent for agent in self.agents if not any(results[agent][2:4])]
        return self._by_field(results)

    def _by_field(self, results):
        return tuple(dict(zip(results, field, strict=True)) for field in zip(*results.values(), strict=True))


def _named(name, **kwargs):
    return f"{__name__}.{name}", kwargs


CONVENTIONS = {
    "next-step": _named("gymnasium", mode="NextStep"),
    "same-step": _named("gymnasium", mode="SameStep"),
    "disabled": _named("gymnasium", mode="Disabled"),
    "careless": _named("Careless"),
    "isaac": _named("IsaacLike"),
    "maniskill": _named("ManiSkillLike"),
}
WITHOUT_LAST_OBSERVATION = _named("IsaacLike", final_obs=False)
TEAM = _named("Walkers")


def as_overrides(target, kwargs):
    return [f"env._target_={target}", *(f"env.kwargs.{name}={value}" for name, value in kwargs.items())]
