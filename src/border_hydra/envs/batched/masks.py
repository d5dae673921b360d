"""Reading which actions each copy of a batched environment allows."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from border_hydra.envs.batched.arrays import as_array
from border_hydra.envs.batched.conventions import attribute, layers
from border_hydra.envs.masks import METHOD, NAMES, WITHOUT, encode_mask
from border_hydra.envs.spaces.observations import MASK_KEY
from border_hydra.envs.spaces.spaces import Spaces
from border_hydra.errors import InputError


def mask_method(env: Any) -> Callable[[], Any] | None:
    """Return the function that gives all copies' masks, if the environment or each of its copies has one."""
    *_, simulator = layers(env)
    if isinstance(simulator, SyncVectorEnv | AsyncVectorEnv) and all(
        simulator.call("has_wrapper_attr", METHOD)
    ):
        return attribute(env, METHOD, partial(simulator.call, METHOD))
    return attribute(env, METHOD)


def given_masks(spaces: Spaces, obs: np.ndarray, info: Mapping[str, Any], method: Any) -> np.ndarray:
    """Return a row of flags for each observation. One that the environment did not give allows nothing."""
    if spaces.masks == "observation":
        return spaces.masks_in(obs)
    flags = np.zeros((len(obs), sum(spaces.options.sizes)), bool)
    given = info.get(MASK_KEY) if spaces.masks == "info" else method and method()
    if given is None:
        return flags
    rows = given if isinstance(given, tuple | list) else as_array(given)
    is_plain = isinstance(rows, np.ndarray) and rows.shape == flags.shape and rows.dtype != object
    if is_plain and np.array_equal(result := np.array(rows, bool), rows):
        return result
    name = NAMES[str(spaces.masks)]
    if getattr(rows, "ndim", 1) == 0 or len(rows) != len(obs):
        raise InputError(f"{name} must have a row for each of the {len(obs)} copies. {WITHOUT}")
    try:
        return np.array(
            [
                own if row is None else encode_mask(row, spaces, name)
                for row, own in zip(rows, flags, strict=True)
            ]
        )
    except InputError as error:
        raise InputError(f"{error} {WITHOUT}") from error


def checked(spaces: Spaces, flags: np.ndarray, over: np.ndarray | None) -> np.ndarray:
    """Convert the flags to the agents' masks. Only a row whose episode is `over` may allow nothing."""
    empty = ~flags.any(axis=1)
    if (empty if over is None else empty & ~over).any():
        raise InputError(
            f"{NAMES[str(spaces.masks)]} is missing or allows no action, and the episode goes on. End it, or "
            f"allow one. {WITHOUT}"
        )
    return spaces.allowed(flags)
