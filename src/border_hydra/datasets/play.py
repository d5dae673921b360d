"""Playing the episodes that `border-hydra collect` writes as a dataset."""

import copy
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from border_hydra.envs.masks import MaskReader
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.observations import MASK_KEY, without_text
from border_hydra.errors import NonFiniteError

# Far above evaluation's seeds, so that an agent is not scored on the episodes it was shown.
RESET_SEEDS = (2**30, 2**31)


class Episode(NamedTuple):
    """One episode in the environment's own values, under Minari's names. T steps have T + 1 observations."""

    seed: int
    observations: Any
    actions: Any
    rewards: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray
    infos: dict[str, np.ndarray] | None  # the action masks


class Actor(NamedTuple):
    """Follows a policy, but takes a random valid action with probability `epsilon`, or always without one."""

    spaces: Spaces
    rng: np.random.Generator
    policy: Any = None
    epsilon: float = 0.0

    def reset(self) -> None:
        if self.policy:
            self.policy.reset()

    def __call__(self, obs: Any, mask: np.ndarray | None) -> Any:
        chosen = self.policy and self.policy(obs, mask=mask)  # even if unused, for its memory
        if self.policy and not (self.epsilon and self.rng.random() < self.epsilon):
            return chosen
        allowed = None if mask is None else self.spaces.allowed(mask)
        return self.spaces.decode_action(self.spaces.random_action(self.rng, allowed))


def play(env: gym.Env, actor: Actor, steps: int) -> Iterator[Episode]:
    """Yield episodes of exactly `steps` steps in all. The last is marked truncated if it was cut short."""
    read_mask = MaskReader(env, actor.spaces) if actor.spaces.masks else None
    while steps > 0:
        episode = _play_episode(env, actor, read_mask, steps, int(actor.rng.integers(*RESET_SEEDS)))
        steps -= len(episode.rewards)
        yield episode


def _play_episode(env: gym.Env, actor: Actor, read_mask: MaskReader | None, limit: int, seed: int) -> Episode:
    observations: list[Any] = []
    actions, rewards, masks = [], [], []
    terminated = truncated = False

    def record(obs: Any, info: dict[str, Any], reward: float = 0.0) -> None:
        encoded = actor.spaces.encode_obs(obs)
        if not (math.isfinite(reward) and np.isfinite(encoded).all()):
            source = "observation" if math.isfinite(reward) else "reward"
            raise NonFiniteError(
                f"The environment gave a non-finite {source} at step {len(observations)} "
                f"of the episode reset with seed {seed}."
            )
        observations.append(copy.deepcopy(obs))  # an environment may reuse its array
        masks.append(read_mask(encoded, info, terminated, truncated) if read_mask else None)

    obs, info = env.reset(seed=seed)
    record(obs, info)
    actor.reset()
    while not (terminated or truncated):
        action = actor(obs, masks[-1])
        actions.append(copy.deepcopy(action))
        obs, reward, terminated, truncated, info = env.step(action)
        rewards.append(float(np.asarray(reward).item()))
        record(obs, info, rewards[-1])
        truncated = truncated or (len(rewards) == limit and not terminated)

    last = np.arange(len(rewards)) == len(rewards) - 1
    return Episode(
        seed,
        _stack(observations, without_text(env.observation_space)),
        _stack(actions, env.action_space),
        np.array(rewards),
        last & bool(terminated),
        last & bool(truncated),
        {MASK_KEY: np.array(masks)} if read_mask else None,
    )


def _stack(values: list[Any], space: gym.Space) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _stack([value[key] for value in values], part) for key, part in space.spaces.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_stack([value[i] for value in values], part) for i, part in enumerate(space.spaces))
    return np.array(values, space.dtype).reshape(len(values), *(space.shape or ()))
