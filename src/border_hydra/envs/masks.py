"""Reading which actions an environment allows now."""

import reprlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete, MultiBinary, MultiDiscrete

from border_hydra.envs.spaces.actions import Vector
from border_hydra.envs.spaces.observations import MASK_KEY
from border_hydra.envs.spaces.spaces import MaskSource, Spaces
from border_hydra.envs.wrapper_state import layers
from border_hydra.envs.wrappers import PassThrough, StepResult, names_of_wrappers
from border_hydra.errors import InputError

METHOD = "action_masks"
WITHOUT = "To train without masks, set action_masks=false."
NAMES = {"observation": f"observation[{MASK_KEY!r}]", "method": f"{METHOD}()", "info": f"info[{MASK_KEY!r}]"}


def find_source(env: gym.Env, info: Mapping[str, Any], spaces: Spaces) -> MaskSource | None:
    """Return where the environment gives its action masks, or None if it has none."""
    if isinstance(spaces.actions, Vector):
        return None
    if spaces.mask_columns:
        return "observation"
    return "method" if env.has_wrapper_attr(METHOD) else "info" if MASK_KEY in info else None


def encode_mask(given: Any, spaces: Spaces, name: str = "The mask") -> np.ndarray:
    """Return a flag for each option of each part of the action, from one array or one per part."""
    try:
        flags = np.concatenate([*map(np.ravel, given)]) if type(given) in (list, tuple) else np.ravel(given)
    except ValueError:
        flags = np.empty(0)
    count = sum(spaces.options.sizes)
    if flags.shape != (count,) or (flags.dtype != bool and not ((flags == 0) | (flags == 1)).all()):
        shown = f"has {len(flags)} entries" if 0 < len(flags) != count else f"is {reprlib.repr(given)}"
        raise InputError(
            f"{name} {shown}, but {spaces.action} needs {count} flags: "
            "true or 1 for each valid option, and false or 0 for the others."
        )
    return flags.astype(bool)


def read_mask(env: gym.Env, encoded: np.ndarray, info: Mapping[str, Any], spaces: Spaces) -> np.ndarray:
    if spaces.masks == "observation":
        return spaces.masks_in(encoded[None])[0]
    if spaces.masks == "info" and MASK_KEY not in info:
        raise InputError(f"An info has no {MASK_KEY!r}. Return it from reset and from every step.")
    given = info[MASK_KEY] if spaces.masks == "info" else env.get_wrapper_attr(METHOD)
    return encode_mask(given() if callable(given) else given, spaces, NAMES[str(spaces.masks)])


class MaskReader:
    """Reads an environment's mask at each step. `spaces.masks` says where it is."""

    def __init__(self, env: gym.Env, spaces: Spaces) -> None:
        self._env, self._spaces = env, spaces

    def __call__(
        self, encoded: np.ndarray, info: Mapping[str, Any], terminated: bool = False, truncated: bool = False
    ) -> np.ndarray:
        """Return the current mask. At a termination, or a time limit with no mask, all is allowed."""
        if not terminated:
            try:
                mask = read_mask(self._env, encoded, info, self._spaces)
                if not mask.any():
                    raise InputError(
                        "A mask allows no action, and the episode goes on. End it, or allow one."
                    )
                return mask
            except InputError as error:
                if not truncated:
                    raise InputError(f"{error} {WITHOUT}") from error
        return np.ones(sum(self._spaces.options.sizes), bool)


class InnerMaskCheck(PassThrough):
    """Lies beneath an environment's wrappers, and refuses an action that the task's own mask rules out.

    The agent keeps to the mask that it is shown, so such an action is a wrapper's doing.
    """

    def __init__(self, wrappers: list[Any], task: gym.Env) -> None:
        super().__init__(task)
        self._wrappers, wrappers[-1].env = wrappers, self
        self._spaces = Spaces(Discrete(1), task.action_space)
        self._mask: np.ndarray | None = None

    @classmethod
    def beneath(cls, env: gym.Env) -> "InnerMaskCheck | None":
        """Put a check beneath the wrappers and return it, if one could change a discrete action."""
        *wrappers, task = layers(env)
        if any(isinstance(layer, cls) for layer in wrappers):  # training and evaluation share one instance
            return None
        discrete = isinstance(task.action_space, Discrete | MultiDiscrete | MultiBinary)
        return cls(wrappers, task) if discrete and names_of_wrappers(wrappers) else None

    def remove(self) -> None:
        """Take the check out again, since the environment may be the user's own object."""
        if self._wrappers[-1].env is self:
            self._wrappers[-1].env = self.env

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        self._note(obs, info)
        return obs, info

    def step(self, action: Any) -> StepResult:
        if self._mask is not None:
            starts = np.cumsum((0, *self._spaces.options.sizes[:-1]))
            if not self._mask[starts + self._spaces.actions.encode([action])[0]].all():
                raise InputError(
                    f"{names_of_wrappers(self._wrappers)} gave the task the action {action}, which its mask "
                    f"rules out. A wrapper that changes actions must change the mask to match. {WITHOUT}"
                )
        result = self.env.step(action)
        self._note(result[0], result[4])
        return result

    def _note(self, obs: Any, info: Mapping[str, Any]) -> None:
        self._mask = None
        with suppress(Exception):  # `MaskReader` reports a bad mask, where it matters
            given = unwrapped_mask(self.env, obs, info)
            mask = encode_mask(given() if callable(given) else given, self._spaces)
            self._mask = self._spaces.allowed(mask)


def unwrapped_mask(task: gym.Env, obs: Any, info: Mapping[str, Any]) -> Any:
    """Return the mask, or the method for it, of an environment without its wrappers; or None."""
    if isinstance(obs, Mapping) and MASK_KEY in obs:
        return obs[MASK_KEY]
    return getattr(task, METHOD, info.get(MASK_KEY))
