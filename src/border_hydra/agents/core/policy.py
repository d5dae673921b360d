"""Wraps an agent as a function from the environment's observations to its actions."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor

from border_hydra.agents.core import acting
from border_hydra.agents.core.base import Agent
from border_hydra.agents.core.remembering import memory_of
from border_hydra.config.run import RunConfig
from border_hydra.envs.masks import NAMES, encode_mask
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.labels import Labels, numbered, with_labels
from border_hydra.envs.wrapper_statistics import Normalizer
from border_hydra.errors import InputError


class Policy:
    """Acts with an agent. It takes and returns the environment's own observations and actions.

    It needs no privileged keys, and ignores any that it is given. It refuses a NaN, an infinity or an
    unknown category. `agent` is the `LightningModule`, and `config` the run's config. `act` alone works on
    arrays that `Spaces` has encoded.
    """

    def __init__(self, agent: Agent, spaces: Spaces, config: RunConfig, env_steps: int = 0) -> None:
        """`env_steps` is how far the run has got, which sets how much it explores."""
        self.agent = agent
        self.spaces = spaces
        self.config = config
        self._spec = agent.data_spec()
        self._device = next(agent.parameters()).device
        self.env_steps = torch.tensor(float(env_steps), device=self._device)
        self._rng = np.random.default_rng(config.seed)
        self._state: dict[str, Tensor] = {}
        self.normalizer: Normalizer | None = None  # does the work of a `NormalizeObservation` wrapper

    def __call__(self, obs: Any, deterministic: bool | None = None, mask: Any = None) -> Any:
        """Return the action for one observation, ready for `env.step`.

        With `deterministic=False` it is drawn as in training. The default is `evaluation.deterministic`.
        """
        encoded = self._check_and_normalize(self._encode(obs)[None])
        masks = self._encode_masks(None if mask is None else [mask], encoded)
        action = self.act(encoded, deterministic, masks=masks)[0]
        return with_labels(self.spaces.decode_action(action), self.spaces.action)

    def batch(self, observations: Any, deterministic: bool | None = None, mask: Any = None) -> Any:
        """Return the actions for a list of observations, or for those that a vector environment stacked.

        A `Dict` or `Tuple` of actions comes as a vector environment takes it, with an array for each part.
        """
        encoded = self._check_and_normalize(self._encode_many(observations))
        actions = self.act(encoded, deterministic, masks=self._encode_masks(mask, encoded))
        if (space := self.spaces.action).shape is None or isinstance(space, Labels):
            return with_labels(self.spaces.actions.decode_batch(actions), space)
        decoded = np.array([self.spaces.decode_action(action) for action in actions], space.dtype)
        return decoded.reshape(len(actions), *(space.shape or ()))

    def q_values(self, obs: Any, action: Any = None) -> Any:
        """Return the value of each discrete action, or of the given action, in the environment's rewards.

        Of several critics it is the least, and SAC's includes entropy. Reward wrappers are not undone, and
        undoing `dataset.reward_shift` assumes no termination. It means nothing for a masked action. It
        reads a memory without advancing it, so call it before `policy(obs)`.
        """
        actions, dataset = self.spaces.actions, self.config.dataset
        discrete = actions.kind != "continuous"
        if action is None and not discrete:
            raise InputError(f"The actions are {self.spaces.action}, so name one: q_values(obs, action).")
        if action is not None:
            action = numbered(action, self.spaces.action, what="The action")
        if discrete and action is not None and not self.spaces.action.contains(action):
            raise InputError(f"The action {action!r} is not in {self.spaces.action}.")
        encoded = self._tensor(self._check_and_normalize(self._encode_for_critics(obs)[None]))
        chosen = None if action is None else actions.encode([action])
        with torch.no_grad():
            given = () if discrete or chosen is None else (self._tensor(chosen),)
            state = self._state_for(1) if memory_of(self.agent) is not None else {}
            scaled = acting.q_values(self.agent, encoded, state, *given)
            values = self.agent.scaling.value(scaled)[0].cpu().numpy()
        if dataset.reward_shift and self.config.agent.discount < 1:
            values = values - dataset.reward_shift / (1 - self.config.agent.discount)
        values = values / dataset.reward_scale
        if (held := self.spaces.within_data(None)) is not None:  # actions that the data lacks have no value
            values = np.where(held, values, -np.inf)
        if chosen is None:
            return values
        return float(values[chosen[0]] if discrete else values)

    def reset(self, seed: int | None = None, *, rows: Any = None) -> None:
        """Clear the policy's memory, for all of a batch or for its `rows`. `seed` restarts the sampling."""
        if isinstance(seed, Sized):
            raise InputError("reset's first argument is a seed. For part of a batch, call reset(rows=...).")
        self._state = {} if rows is None else {name: tensor.clone() for name, tensor in self._state.items()}
        for tensor in self._state.values():
            tensor[rows] = 0
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def keep(self, rows: list[int]) -> None:
        """Keep the memory of only these rows of the last batch, as when the other episodes have ended."""
        self._state = {name: tensor[rows] for name, tensor in self._state.items()}

    def act(
        self, encoded: np.ndarray, deterministic: bool | None = None, *, masks: np.ndarray | None = None
    ) -> np.ndarray:
        """Return encoded actions for a batch of encoded observations."""
        if isinstance(deterministic, Sized):
            raise InputError("The policy's second argument is deterministic. Give a mask by name: mask=...")
        spec, count, obs = self._spec, len(encoded), self._tensor(encoded)
        state = self._state_for(count)
        mask = None if masks is None else self._tensor(masks)
        if deterministic is None:
            deterministic = self.config.evaluation.deterministic
        with torch.no_grad():
            if deterministic:
                acted = acting.act(self.agent, spec, obs, state, mask)
            else:
                wanted = self.agent.explore_noise()
                noise = {name: self._tensor(each.draw(self._rng, count)) for name, each in wanted.items()}
                acted = acting.explore(self.agent, spec, obs, noise, self.env_steps, state, mask)
        self._state = acted.state
        return acted.action.cpu().numpy()

    def _state_for(self, count: int) -> dict[str, Tensor]:
        fields = self._spec.state
        state = self._state or {name: self._tensor(field.zeros(count)) for name, field in fields.items()}
        if any(len(tensor) != count for tensor in state.values()):
            raise InputError(
                f"The policy remembers another number of episodes than these {count}. Call policy.reset()."
            )
        return state

    def _encode_masks(self, given: Any, encoded: np.ndarray) -> np.ndarray | None:
        """Check the given masks and encode them. If none are given, take any from the observations."""
        spaces = self.spaces
        if given is None:
            if spaces.masks == "observation":
                return spaces.allowed(spaces.masks_in(encoded))
            if spaces.masks:
                raise InputError(
                    "This policy was trained with action masks, and has learned nothing of invalid actions. "
                    f"Call policy(obs, mask=...) with the environment's {NAMES[spaces.masks]}."
                )
            return None
        if spaces.actions.kind == "continuous" or not acting.takes_masks(type(self.agent)):
            raise InputError(f"{type(self.agent).__name__} takes no mask for the actions {spaces.action}.")
        masks = np.array([encode_mask(mask, spaces) for mask in given]).reshape(-1, sum(spaces.options.sizes))
        if len(masks) != len(encoded):
            raise InputError(
                f"There are {len(masks)} masks for {len(encoded)} observations. Give one for each."
            )
        if not masks.any(axis=1).all():
            raise InputError("The mask allows no action. It must be true or 1 for each valid one.")
        return spaces.allowed(masks.astype(bool))

    def _check_and_normalize(self, encoded: np.ndarray) -> np.ndarray:
        if encoded.dtype.kind == "f" and not np.isfinite(encoded).all():
            row, entry = np.argwhere(~np.isfinite(encoded))[0][:2]
            where = f"Observation {row}" if len(encoded) > 1 else "The observation"
            raise InputError(f"{where} has {encoded[row, entry]} at index {entry}, so it has no action.")
        return self.normalizer(encoded) if self.normalizer else encoded

    def _encode(self, obs: Any) -> np.ndarray:
        seen = self.spaces.for_actor
        return self._widened(seen.encode_obs(numbered(self._keyed(obs), seen.observation, seen.columns)))

    def _encode_for_critics(self, obs: Any) -> np.ndarray:
        spaces = self.spaces
        try:
            return spaces.encode_obs(numbered(obs, spaces.observation, spaces.columns))
        except InputError as error:
            if not spaces.privileged:
                raise
            keys = ", ".join(spaces.privileged)
            raise InputError(f"{error} Q-values come from the critics, which also see {keys}.") from error

    def _keyed(self, obs: Any) -> Any:
        """Put a bare observation under the spaces' `policy_key`, if they have one. A whole one is left."""
        spaces = self.spaces
        is_whole = isinstance(obs, Mapping) and any(key in obs for key in spaces.keys_of_whole)
        return obs if spaces.policy_key is None or is_whole else {spaces.policy_key: obs}

    def _widened(self, seen: np.ndarray) -> np.ndarray:
        """Return the actor's columns within whole observations, whose privileged columns are 0."""
        if not self.spaces.privileged:
            return seen
        whole = np.zeros((*seen.shape[:-1], *self.spaces.obs_shape), np.float32)
        whole[..., np.r_[*self.spaces.obs_columns(privileged=False)]] = seen
        return whole

    def _encode_many(self, observations: Any) -> np.ndarray:
        spaces = self.spaces.for_actor
        if spaces.policy_key is not None and not isinstance(observations, list):
            observations = self._keyed(observations)
        if hasattr(observations, "columns") and spaces.columns:  # a DataFrame
            observations = {name: np.asarray(observations[name]) for name in observations.columns}
        # A vector environment stacks each part of a Dict or Tuple space on its own.
        has_parts = spaces.observation.shape is None and not spaces.columns
        if isinstance(observations, Mapping) or (isinstance(observations, tuple) and has_parts):
            stacked = numbered(observations, spaces.observation, spaces.columns)
            return self._widened(spaces.encode_obs_batch(stacked))
        rows = [self._encode(obs) for obs in observations]
        return np.array(rows, spaces.obs_dtype).reshape(len(rows), *self.spaces.obs_shape)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self._device)
