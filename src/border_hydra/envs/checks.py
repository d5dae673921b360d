"""Checks that a user's environment repeats from a seed, and that its instances do not disturb each other."""

import logging
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Literal

import numpy as np

from border_hydra.config.run import EnvConfig
from border_hydra.envs.copies.instance import Instance, step_all
from border_hydra.envs.registry import is_known
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError

log = logging.getLogger("border_hydra")

_STEPS = 4


def exclusive_if_shared(config: EnvConfig, spaces: Spaces, several: bool) -> EnvConfig:
    """Return the config, with one instance if two would disturb each other in one process.

    `several` says whether any process of the run would have more than one.
    """
    problem = _find_problem(config, spaces, several)
    if problem == "unseeded":
        log.info(
            f"{config.id} played two different episodes from one seed, so it will not repeat or resume "
            "exactly. Let it draw from self.np_random, and clear its state in reset."
        )
    if problem != "shared":
        return config
    log.info(f"Two instances of {config.id} cannot run side by side, so one is used: env.exclusive=true.")
    return replace(config, exclusive=True, n_envs=1, vector="sync")


def _find_problem(config: EnvConfig, spaces: Spaces, several: bool) -> Literal["unseeded", "shared"] | None:
    if is_known(config) or config.exclusive:
        return None
    with suppress(Exception), ExitStack() as stack:  # the run will meet any fault too, and report it
        first = stack.enter_context(closing(Instance(config, spaces, training=False)))
        alone = _checksum_of_first_steps([first], spaces)
        if _checksum_of_first_steps([first], spaces) != alone:
            return "unseeded"
        if several:
            try:
                second = stack.enter_context(closing(Instance(config, spaces, training=False)))
            except InputError:  # for example, a port or a licence is taken
                return "shared"
            return "shared" if _checksum_of_first_steps([first, second], spaces) != alone else None
    return None


def _checksum_of_first_steps(instances: list[Instance], spaces: Spaces) -> int:
    """Play the start of one episode in the first instance, with any other's steps in between."""
    first, *others = instances
    wrappers = first.wrappers.capture()
    rngs = {instance: np.random.default_rng(0) for instance in instances}

    def step(batch: list[Instance]) -> None:
        actions = [spaces.random_action(rngs[instance], instance.mask) for instance in batch]
        step_all(batch, np.array(actions), spaces)

    for seed, instance in enumerate(instances):
        instance.reset(seed)
    if others:
        step(others)
    for _ in range(_STEPS):
        for other in others:
            if other.episode:
                other.reset(1)
        step(instances)  # as one batch, like a run, which reads the observations once all have stepped
        if first.episode:
            break
    first.wrappers.restore(wrappers)
    return first.checksum
