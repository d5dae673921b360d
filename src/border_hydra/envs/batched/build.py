"""Building a batched environment or a team from its config."""

import functools
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from border_hydra import supplied
from border_hydra.config.run import EnvConfig
from border_hydra.config.secrets import reveal
from border_hydra.envs.batched.conventions import is_batched, is_team
from border_hydra.envs.build import apply_wrapper, building, with_wrappers, wrapper_class
from border_hydra.envs.registry import extra_for, find_spec
from border_hydra.envs.video import prepare_rendering
from border_hydra.errors import InputError, did_you_mean, require

_exclusive: dict[str | None, Any] = {}  # the only instance of each id, for as long as a run holds it


@contextmanager
def holding(config: EnvConfig, env: Any) -> Iterator[None]:
    """Make this the instance that `opened` yields for the config."""
    _exclusive[config.id] = env
    try:
        yield
    finally:
        del _exclusive[config.id]


@contextmanager
def opened(config: EnvConfig, n_envs: int, render: bool = False) -> Iterator[Any]:
    """Yield the environment with its wrappers. It has `n_envs` copies if that can be chosen."""
    if config.exclusive:
        yield _exclusive[config.id]
        return
    env = wrapped(build(config, n_envs, render), config)
    try:
        yield env
    finally:
        close(env, config)


def close(env: Any, config: EnvConfig) -> None:
    """Close the environment, unless it is the user's own object, or a plain class with no `close`."""
    if given_instance(config) is None and hasattr(env, "close"):
        env.close()


def given_instance(config: EnvConfig) -> Any:
    given = supplied.find("env", str(config.id)) if supplied.is_supplied(config.id) else None
    return None if callable(given) else given


def build(config: EnvConfig, n_envs: int, render: bool = False) -> Any:
    """Build what the config names, without its wrappers. It may turn out to be a single environment."""
    if (given := given_instance(config)) is not None:
        return given
    kwargs = reveal(config.kwargs) | ({"render_mode": "rgb_array"} if render else {})
    if render:
        prepare_rendering(None)
    # ALE leaves its mode here, where another environment that declares none would seem to declare it.
    VectorEnv.metadata.pop("autoreset_mode", None)
    if config.vector == "envpool" and not config.from_python:
        return _make_envpool(config, n_envs, kwargs)
    spec = find_spec(config)
    if spec.vector_entry_point:
        return _make_native(config, spec, n_envs, kwargs)
    with building(config, spec.entry_point, extra_for(spec)) as creator:
        offered = {"num_envs": n_envs, "max_episode_steps": config.max_episode_steps}
        asked = {name: value for name, value in offered.items() if value and takes(creator, name)}
        return creator(**spec.kwargs | asked | kwargs)


def takes(function: Any, name: str) -> bool:
    """Return whether the function has a parameter of this name, which no `partial` has filled."""
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False
    return name in parameters and not (isinstance(function, functools.partial) and name in function.keywords)


def is_atari(config: EnvConfig) -> bool:
    """Return whether the id names an Atari game, to which `env.atari` applies."""
    if config.from_python:
        return False
    if config.vector == "envpool":
        return "episodic_life" in _envpool(config).make_spec(config.id).config._fields
    return extra_for(find_spec(config)) == "atari"


def wrapped(env: Any, config: EnvConfig) -> Any:
    return with_wrappers(env, config, _wrap)


def _wrap(env: Any, entry: dict[str, Any], key: str) -> Any:
    wrapper, kind = wrapper_class(entry, key), "a team" if is_team(env) else "a batched environment"
    if isinstance(wrapper, type) and issubclass(wrapper, gym.Wrapper) and not isinstance(env, gym.Env):
        family = "SuperSuit" if is_team(env) else "gymnasium.wrappers.vector"
        raise InputError(f"{key}: {entry['_target_']} wraps one environment, not {kind}. See {family}.")
    if wrapper is gym.wrappers.vector.ClipReward:
        raise InputError(f"{key}: ClipReward would clip the scores too. Remove it: the agent scales rewards.")
    result = apply_wrapper(env, entry, key)
    if (is_team(result), is_batched(result)) != (is_team(env), is_batched(env)):
        raise InputError(f"{key}: {entry['_target_']} gave a {type(result).__name__}, and not {kind}.")
    return result


def _make_native(config: EnvConfig, spec: EnvSpec, n_envs: int, kwargs: dict[str, Any]) -> VectorEnv:
    limit, atari = config.max_episode_steps, config.atari
    own: dict[str, Any] = {"max_episode_steps": limit} if limit else {}
    if is_atari(config):
        ale = require("ale_py", "atari", f"env.id={config.id}")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
        _refuse_atari_arguments(config, "reward_clipping", "episodic_life", "life_loss_info", "frameskip")
        own = {"max_num_frames_per_episode": limit * atari.frame_skip} if limit else {}
        own |= {"frameskip": atari.frame_skip, "stack_num": atari.n_stack, "noop_max": atari.noop_max}
        own |= {"reward_clipping": False, "use_fire_reset": False}
    with building(config, spec.vector_entry_point, extra_for(spec)):
        return gym.make_vec(spec, n_envs, "vector_entry_point", **own | kwargs)


def _make_envpool(config: EnvConfig, n_envs: int, kwargs: dict[str, Any]) -> VectorEnv:
    envpool, atari = _envpool(config), config.atari
    own: dict[str, Any] = {"max_episode_steps": config.max_episode_steps} if config.max_episode_steps else {}
    if is_atari(config):
        _refuse_atari_arguments(config, "reward_clip", "episodic_life", "frame_skip")
        own |= {
            "frame_skip": atari.frame_skip,
            "stack_num": atari.n_stack,
            "noop_max": max(atari.noop_max, 1),
        }
        own |= {"use_fire_reset": False}
    with building(config, envpool.make_spec(config.id).gen_config):
        return envpool.make_gymnasium(config.id, **{"num_envs": n_envs} | own | kwargs)


def _envpool(config: EnvConfig) -> Any:
    envpool = require("envpool", "envpool", "env.vector=envpool")
    if config.id not in (known := envpool.list_all_envs()):
        hint = did_you_mean(str(config.id).rpartition("/")[2], known)
        raise InputError(f"env.id={config.id} is not one of envpool.list_all_envs().{hint}")
    return envpool


def _refuse_atari_arguments(config: EnvConfig, *names: str) -> None:
    if name := next((name for name in names if config.kwargs.get(name)), None):
        raise InputError(
            f"env.kwargs.{name} is set through env.atari, which keeps the scores whole. Use its "
            "clip_reward, episodic_life or frame_skip."
        )
