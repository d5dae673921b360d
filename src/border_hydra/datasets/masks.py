"""Giving a dataset's transitions their action masks."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from border_hydra.datasets.transitions import Transitions, row_slices
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.actions import Options, Vector
from border_hydra.envs.spaces.nested_actions import Mixed
from border_hydra.envs.spaces.observations import MASK_KEY

log = logging.getLogger("border_hydra")


def recorded_masks(infos: Mapping[str, Any], steps: int, spaces: Spaces) -> tuple[np.ndarray, ...]:
    """Return `mask` and `next_mask` from a Minari episode's infos, or () if any mask is missing."""
    if spaces.masks in (None, "observation"):
        return ()
    masks = infos.get(MASK_KEY)
    if not isinstance(masks, np.ndarray) or masks.size != (steps + 1) * sum(spaces.options.sizes):
        return ()
    masks = masks.reshape(steps + 1, -1)
    return masks[:-1] != 0, masks[1:] != 0


def with_masks(data: Transitions, spaces: Spaces, path: str) -> Transitions:
    """Return the data with masks that are never empty and always allow the action that was taken."""
    actions = spaces.actions
    assert not isinstance(actions, Vector)
    mask, next_mask = data.mask, data.next_mask
    if spaces.masks == "observation":
        mask, next_mask = (
            np.concatenate([spaces.masks_in(each[rows]) for rows in row_slices(each)])
            for each in (data.obs, data.next_obs)
        )
    elif mask is None or next_mask is None:
        log.warning(
            f"{path} has no action masks, so its rows are learned from as if every action were valid."
        )
        mask, next_mask = np.ones((2, len(data), sum(spaces.options.sizes)), bool)
    taken = _mask_indices(data, actions)
    mask = spaces.allowed(mask)
    if count := np.count_nonzero(~np.take_along_axis(mask, taken, 1).all(axis=1)):
        log.warning(
            f"{path}: {count} of {len(data)} actions are invalid by their masks. They count as valid."
        )
        np.put_along_axis(mask, taken, True, 1)
    return replace(data, mask=mask, next_mask=spaces.allowed(next_mask))


def held_actions(data: Transitions, spaces: Spaces) -> tuple[int, ...]:
    """Return the mask indices of the discrete actions that occur in the data, or () if all of them do."""
    if isinstance(spaces.actions, Vector):
        return ()
    held = np.flatnonzero(np.bincount(_mask_indices(data, spaces.actions).ravel()))
    return tuple(held.tolist()) if len(held) < spaces.action_dim else ()


def narrow_masks(data: Transitions, spaces: Spaces) -> Transitions:
    """Narrow the data's masks to `spaces.held`, as when acting, but still allow each row's own action."""
    actions = spaces.actions
    assert not isinstance(actions, Vector)

    def narrowed(masks: np.ndarray | None) -> np.ndarray:
        return np.broadcast_to(np.asarray(spaces.within_data(masks)), (len(data), spaces.action_dim)).copy()

    mask, taken = narrowed(data.mask), _mask_indices(data, actions)
    alike = data.mask is None and np.isin(taken, spaces.held).all()
    next_mask = mask if alike else narrowed(data.next_mask)
    np.put_along_axis(mask, taken, True, 1)
    return replace(data, mask=mask, next_mask=next_mask)


def _mask_indices(data: Transitions, actions: Options) -> np.ndarray:
    """Return the mask indices of each row's action, (N, parts of the action)."""
    options = data.action.reshape(len(data), -1)
    if isinstance(actions, Mixed):  # an amount counts as a part with one option
        options = np.where(np.arange(len(actions.sizes)) < actions.n_choices, options, 0).astype(np.int64)
    return options + np.cumsum((0, *actions.sizes[:-1]))
