"""Decides whether a new run scales observations, rewards and actions, and records that in its `Spaces`."""

import numpy as np

from border_hydra.config.parts import ActionLimit, parts_of
from border_hydra.config.run import RunConfig
from border_hydra.console import log
from border_hydra.datasets.transitions import Transitions
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.actions import UNBOUNDED, Vector
from border_hydra.envs.spaces.nested_actions import Mixed

_NARROW_RATIO = 10  # if the bounds are this many times as wide as the data, the data sets the range


def with_scaling(config: RunConfig, spaces: Spaces, data: Transitions | None) -> Spaces:
    """Return the spaces with the scaling that the config asks for."""
    standardized = config.normalizes_obs and not spaces.pixels
    has_amounts = isinstance(spaces.actions, Vector | Mixed)
    actions = None if data is None else data.action
    return spaces.replace(
        standardized=standardized,
        scaled_bytes=config.rescale and not standardized and bool((spaces.byte_divisors() != 1).any()),
        scaled_rewards=config.env.normalize_reward,
        clipped=config.env.clip_normalized,
        action_range=_action_range(config, spaces, actions) if config.rescale and has_amounts else None,
    )


def report_inherited(config: RunConfig, spaces: Spaces) -> None:
    """Say where the scaling that came with `init.run` is not the one that the config asks for."""
    asked = with_scaling(config, spaces, None)
    parts = {
        "observations": (spaces.standardized, asked.standardized),
        "rewards": (spaces.scaled_rewards, asked.scaled_rewards),
        "actions": (spaces.action_range is not None, asked.action_range is not None),
    }
    for name, (scaled, wanted) in parts.items():
        if scaled != wanted:
            log.info(f"The {name} are {'' if scaled else 'not '}scaled, as in init.run={config.init.run}.")
    if asked.scaled_rewards and not spaces.scaled_rewards:
        log.info("So give any entropy coefficient, inv_lambda or temperature in the task's rewards.")
    if spaces.privileged and not config.env.privileged and spaces.policy_key is None:
        log.info(f"Only critics see {', '.join(spaces.privileged)}, as in init.run={config.init.run}.")
    if spaces.clipped and not asked.clipped:
        log.info(f"env.clip_normalized=true holds, as in init.run={config.init.run}.")


def report_missing_bounds(config: RunConfig, spaces: Spaces, has_data: bool) -> None:
    """Say which size is assumed for continuous actions that have no bounds."""
    limits = parts_of(config.agent, ActionLimit)
    limited = any(None not in each.ends for each in limits)
    if isinstance(spaces.actions, Vector) and limits and not (spaces.actions.bounded or limited):
        log.info(
            f"The actions, {spaces.action}, lack a bound, and are taken to be of "
            f"{'the size of the data' if has_data else 'size 1'}. To limit them, give the space bounds, or "
            "set actor.action_limit.action_min and .action_max."
        )


def _action_range(config: RunConfig, spaces: Spaces, data: np.ndarray | None) -> np.ndarray:
    """Return the lows and highs that continuous actions are scaled by.

    They are the space's bounds, narrowed to the actor's limits, and to the data's range where the bounds are
    missing or far wider. The choices of a mixed action get -1 and 1, which scale nothing.
    """
    if isinstance(spaces.actions, Mixed):
        count, amounts = spaces.actions.n_choices, spaces.choices_and_amounts[1]
        own = _action_range(config, amounts, None if data is None else data[:, count:])
        return np.hstack([np.tile([[-1.0], [1.0]], count), own])
    assert isinstance(spaces.actions, Vector)
    ends, bounded = np.array(spaces.actions.unit_range()), spaces.actions.has_low & spaces.actions.has_high
    limits = parts_of(config.agent, ActionLimit)
    for least, most in (limit.ends for limit in limits):
        start = np.maximum(spaces.action_low, -np.inf if least is None else least).astype(np.float64)
        end = np.minimum(spaces.action_high, np.inf if most is None else most).astype(np.float64)
        usable = (start > -UNBOUNDED) & (start < end) & (end < UNBOUNDED)
        ends, bounded = np.where(usable, (start, end), ends), bounded | usable
    if data is None:
        return ends
    start, end = data.min(0).astype(np.float64), data.max(0).astype(np.float64)
    slim = np.where(bounded, (ends[1] - ends[0]) / _NARROW_RATIO, np.inf)
    width = end - start
    narrow = (width > 0) & (width < slim)
    if any(limit.kind == "tanh" for limit in limits):  # it acts between the bounds, which a critic then sees
        width = np.where(bounded, slim, width)
    return np.where(narrow, (start + end + np.array([-width, width])) / 2, ends)
