"""The order in which a Border program joins the keys of a dictionary observation. No file records it."""

from collections.abc import Sequence

import gymnasium as gym

from border_hydra.errors import InputError

FETCH_ORDER = ["observation", "desired_goal", "achieved_goal"]


def sorted_keys(space: gym.Space) -> list[str]:
    """Return a dictionary space's keys in the order in which they are joined here, or [] for another."""
    return sorted(map(str, space.spaces)) if isinstance(space, gym.spaces.Dict) else []


def input_columns(space: gym.Space, order: Sequence[str]) -> list[int]:
    """Return, for each input here, its column in a network that joins the keys in `order`."""
    given = f"--input-order {','.join(order)}"
    if not isinstance(space, gym.spaces.Dict):
        raise InputError(f"{given} orders a dictionary's keys, but observations are {space}. Leave it out.")
    if sorted(order) != (keys := sorted_keys(space)):
        raise InputError(f"{given} must name each of the observation's keys once: {','.join(keys)}")
    widths = {str(key): gym.spaces.flatdim(part) for key, part in space.spaces.items()}
    theirs = [(key, index) for key in order for index in range(widths[key])]
    return sorted(range(len(theirs)), key=theirs.__getitem__)


def check_order_is_known(space: gym.Space) -> None:
    """Ask for `--input-order` if the observation has several keys. A wrong order gives wrong actions."""
    if len(keys := sorted_keys(space)) > 1:
        fetch = ""
        if keys == sorted(FETCH_ORDER):
            fetch = f". Border's Fetch example has {','.join(FETCH_ORDER)}."
        raise InputError(
            "Border's files do not say in which order your program joined the observation's keys. Give it, "
            f"as in --input-order {','.join(keys)}{fetch}"
        )
