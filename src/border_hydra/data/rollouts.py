"""Playing episodes for a dataset."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from border_hydra.envs.spaces import Spaces
from border_hydra.errors import NonFiniteError

# Far above evaluation's seeds, so that an agent is not scored on the episodes it was shown.
RESET_SEEDS = (2**30, 2**31)


class Episode(NamedTuple):
    """As the environment gave and took them, under Minari's names: T + 1 observations for T steps."""

    seed: int
    observations: Any
    actions: Any
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray


def play(
    env: gym.Env, spaces: Spaces, act: Callable[[Any], Any], steps: int, rng: np.random.Generator
) -> Iterator[Episode]:
    """Episodes of exactly `steps` steps in all. The last is marked truncated if it had to be cut short."""
    while steps > 0:
        episode = _play_episode(env, spaces, act, steps, int(rng.integers(*RESET_SEEDS)))
        steps -= len(episode.rewards)
        yield episode


def _play_episode(env: gym.Env, spaces: Spaces, act: Callable[[Any], Any], limit: int, seed: int) -> Episode:
    observations: list[Any] = []
    actions, rewards = [], []

    def record(obs: Any, reward: float = 0.0) -> None:
        if not (math.isfinite(reward) and np.isfinite(spaces.encode_obs(obs)).all()):
            source = "observation" if math.isfinite(reward) else "reward"
            raise NonFiniteError(
                f"The environment gave a non-finite {source} at step {len(observations)} "
                f"of the episode reset with seed {seed}."
            )
        observations.append(copy.deepcopy(obs))  # an environment may reuse its array

    obs, _ = env.reset(seed=seed)
    record(obs)
    terminated = truncated = False
    while not (terminated or truncated):
        action = act(obs)
        actions.append(copy.deepcopy(action))
        obs, reward, terminated, truncated, _ = env.step(action)
        rewards.append(float(np.asarray(reward).item()))
        record(obs, rewards[-1])
        truncated = truncated or (len(rewards) == limit and not terminated)

    last = np.arange(len(rewards)) == len(rewards) - 1
    return Episode(
        seed,
        _stack(observations, env.observation_space),
        _stack(actions, env.action_space),
        np.array(rewards),
        last & bool(terminated),
        last & bool(truncated),
    )


def _stack(values: list[Any], space: gym.Space) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _stack([value[key] for value in values], part) for key, part in space.spaces.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_stack([value[i] for value in values], part) for i, part in enumerate(space.spaces))
    return np.array(values, space.dtype).reshape(len(values), *(space.shape or ()))
