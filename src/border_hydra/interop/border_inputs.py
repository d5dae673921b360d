"""The order in which a Border program joins the keys of a dictionary observation. No file records it."""

from collections.abc import Sequence

import gymnasium as gym

from border_hydra.errors import InputError

FETCH_ORDER = ["observation", "desired_goal", "achieved_goal"]


def sorted_keys(space: gym.Space) -> list[str]:
    """Our own order; empty for anything but a dictionary."""
    return sorted(map(str, space.spaces)) if isinstance(space, gym.spaces.Dict) else []


def input_columns(space: gym.Space, order: Sequence[str]) -> list[int]:
    """For each of our inputs, its column in a network that takes the keys in `order`."""
    given = f"--input-order {','.join(order)}"
    if not isinstance(space, gym.spaces.Dict):
        raise InputError(f"{given} orders a dictionary's keys, but observations are {space}. Leave it out.")
    if sorted(order) != (keys := sorted_keys(space)):
        raise InputError(f"{given} must name each of the observation's keys once: {','.join(keys)}")
    widths = {str(key): gym.spaces.flatdim(part) for key, part in space.spaces.items()}
    theirs = [(key, index) for key in order for index in range(widths[key])]
    return sorted(range(len(theirs)), key=theirs.__getitem__)


def check_order_is_known(space: gym.Space) -> None:
    """For a user who stated no order. Weights that took the keys in another would act wrongly."""
    if len(keys := sorted_keys(space)) > 1:
        fetch = f" Border's Fetch example has {','.join(FETCH_ORDER)}." if keys == sorted(FETCH_ORDER) else ""
        raise InputError(
            "Border's files do not say in which order your program joined the observation's keys. Give it, "
            f"as in --input-order {','.join(keys)}{fetch and '.'}{fetch}"
        )
