"""`rescale`: whether networks see actions and bytes at about unit size, and a word where they do not."""

import numpy as np

from border_hydra.config.parts import ActionLimit, NetworkConfig, parts_of
from border_hydra.config.run import RunConfig
from border_hydra.data.transitions import Transitions
from border_hydra.envs.actions import UNBOUNDED, Vector
from border_hydra.envs.spaces import Spaces
from border_hydra.runs.console import log

_FAR = 4  # networks cope with units that are off by less than this factor
_SLIM = 10  # data that spans this many times less than the bounds sets the units


def wanted(config: RunConfig) -> bool:
    """`auto` leaves the user's own code as it is, since that may do its own scaling."""
    if config.rescale != "auto":
        return config.rescale
    own_network = any(network._target_ for network in parts_of(config.agent, NetworkConfig))
    return not (config.agent_target or own_network)


def narrowed(config: RunConfig, spaces: Spaces, data: Transitions | None) -> Spaces:
    """Scaled to the actor's limits or the data's actions, where the bounds are far wider than those."""
    if spaces.action_range is None:
        return spaces
    low, high = spaces.action_range
    for limit in parts_of(config.agent, ActionLimit):
        least, most = limit.ends
        start = np.maximum(spaces.action_low, -np.inf if least is None else least).astype(np.float64)
        end = np.minimum(spaces.action_high, np.inf if most is None else most).astype(np.float64)
        usable = (start > -UNBOUNDED) & (start < end) & (end < UNBOUNDED)
        low, high = np.where(usable, start, low), np.where(usable, end, high)
    if data is not None:
        start, end = data.action.min(0).astype(np.float64), data.action.max(0).astype(np.float64)
        centre, scale = (start + end) / 2, np.maximum((end - start) / 2, 1)  # noise is not magnified
        slim = 2 * scale * _SLIM < high - low
        low, high = np.where(slim, centre - scale, low), np.where(slim, centre + scale, high)
    return spaces.but(action_range=(low, high))


def warn(config: RunConfig, spaces: Spaces) -> None:
    actions, far = spaces.actions, spaces.rescaled().obs_mean is not None and spaces.obs_mean is None
    if config.init.run and config.rescale is False and spaces.action_units:
        log.warning(f"rescale=false has no effect: the weights of {config.init.run} need scaled actions.")
    if isinstance(actions, Vector):
        low, high = actions.unit_range()
        size = np.maximum.reduce([abs(low), abs(high), 2 / (high - low)])
        far |= spaces.action_range is None and bool((size > _FAR).any())
        limits = parts_of(config.agent, ActionLimit)
        limited = any(each.action_scale or None not in (each.action_min, each.action_max) for each in limits)
        if limits and not (actions.bounded or limited):
            log.warning(
                f"The actions, {spaces.action}, lack a bound. They are taken to be of size 1, and nothing "
                "keeps the policy from running off. Give the space bounds, or set "
                "actor.action_limit.action_min and .action_max."
            )
    if far and config.rescale is not False:
        why = f"as in init.run={config.init.run}" if config.init.run else "as your own code may scale them"
        advice = "" if config.init.run else " Set rescale=true to scale them, or rescale=false if it does."
        log.warning(
            f"The networks get actions or bytes far from size 1 unscaled, {why}. The default entropy targets "
            f"suit actions of size 1.{advice}"
        )
