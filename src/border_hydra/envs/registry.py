"""Finding the Gymnasium spec behind `env.id`, and the extra that it needs."""

import contextlib
import importlib
import io
import logging
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from border_hydra import supplied
from border_hydra.config.run import EnvConfig
from border_hydra.config.trust import locate
from border_hydra.envs.copies.exclusive import KeptOpen
from border_hydra.errors import InputError, did_you_mean, require

ROBOTICS_PREFIXES = ("Fetch", "HandReach", "HandManipulate", "PointMaze", "AntMaze", "Adroit", "Franka")
HIGHWAY_PREFIXES = (
    *("exit-", "highway-", "intersection-", "lane-keeping-", "merge-", "parking-"),
    *("racetrack-", "random-road-", "roundabout-", "two-way-", "u-turn-"),
)
EXTRA_BY_PACKAGE = {
    "ale_py.": "atari",
    "gymnasium.envs.box2d": "box2d",
    "gymnasium.envs.mujoco": "mujoco",
    "gymnasium_robotics.": "robotics",
}


def find_spec(config: EnvConfig) -> EnvSpec:
    """Return the environment's spec, importing the package that registers it if it is not registered yet."""
    if not (env_id := config.id):
        raise InputError("env.id is not set. Name a Gymnasium environment, such as env.id=CartPole-v1.")
    if config._target_:
        function = locate(config._target_, "env._target_")
        if not callable(function):
            raise InputError(f"env._target_={config._target_} is no function or class. Name one.")
        return EnvSpec(supplied.name_for(env_id), function)
    if supplied.is_supplied(env_id) and env_id not in gym.registry:  # a worker registers what it was sent
        given = supplied.find("env", env_id)
        creator: Any = given if callable(given) else lambda: KeptOpen(given)
        return EnvSpec(env_id, creator)
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except (ImportError, TypeError) as error:  # a relative name is a TypeError
            raise InputError(
                f"env.id={env_id}: cannot import {module} ({error}). "
                "Install it, or put its folder on PYTHONPATH."
            ) from error
    spec = _look_up(name)
    if spec is None and (not module or module.startswith("minatar")):  # whose import registers nothing
        _register_family(name)
        spec = _look_up(name)
    if spec is None:
        raise InputError(
            f"env.id={env_id} is not a registered Gymnasium environment.{did_you_mean(name, gym.registry)} "
            "For one of your own, write env.id=module:Name-v0."
        )
    return spec


def is_known(config: EnvConfig) -> bool:
    """Return whether the environment and its wrappers all come from packages that we test.

    Those need no checks before training, and leave the global random generators alone.
    """
    config = config.for_training()
    spec = None if config.vector == "envpool" else find_spec(config)
    source = spec and (spec.vector_entry_point if config.vector == "native" else spec.entry_point)
    names = [source if spec else "envpool.", *(entry.get("_target_") for entry in config.wrappers)]
    known = ("gymnasium.", "ale_py.", "gymnasium_robotics.", "envpool.")
    takes_code = "'_target_'" in str([list(entry.values()) for entry in config.wrappers])
    return not takes_code and all(isinstance(name, str) and name.startswith(known) for name in names)


def extra_for(spec: EnvSpec) -> str | None:
    """Return the name of our optional extra that installs this environment, if any does."""
    entry_point = str(spec.entry_point)
    return next((extra for start, extra in EXTRA_BY_PACKAGE.items() if entry_point.startswith(start)), None)


def _look_up(name: str) -> EnvSpec | None:
    if name in gym.registry:
        return gym.registry[name]
    try:
        namespace, base, version = parse_env_id(name)
    except gym.error.Error:
        return None
    if version is not None:
        return None
    return gym.registry.get(get_env_id(namespace, base, find_highest_version(namespace, base)))


def _register_family(name: str) -> None:
    if name.startswith(ROBOTICS_PREFIXES):
        # It prints a notice about other tasks' versions whenever it is imported.
        with contextlib.redirect_stderr(io.StringIO()):
            require("gymnasium_robotics", "robotics", f"env.id={name}")
    elif name.startswith("ALE/") or "NoFrameskip" in name:
        require("ale_py", "atari", f"env.id={name}")
    elif name.startswith("dm_control/"):
        # Its import logs through absl, which calls logging.basicConfig() if the root has no handler.
        logging.root.addHandler(placeholder := logging.NullHandler())
        try:
            for module in ("dm_control", "shimmy"):
                require(module, "dmc", f"env.id={name}")
        finally:
            logging.root.removeHandler(placeholder)
    elif name.startswith(("MiniGrid-", "BabyAI-")):
        require("minigrid", "tasks", f"env.id={name}")
    elif name.startswith("popgym-"):
        require("popgym", "tasks", f"env.id={name}")
    elif name.startswith(HIGHWAY_PREFIXES):
        require("highway_env", "tasks", f"env.id={name}")
    elif name.startswith("MinAtar/"):
        if not any(known.startswith("MinAtar/") for known in gym.registry):
            require("minatar.gym", "tasks", f"env.id={name}").register_envs()
    else:
        with contextlib.suppress(ImportError):  # ids such as Pong-v4 do not show their family
            importlib.import_module("ale_py")
