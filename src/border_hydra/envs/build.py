"""Building an environment from its config."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.wrappers import (
    AtariPreprocessing,
    ClipReward,
    FrameStackObservation,
    NormalizeReward,
    TimeLimit,
)

from border_hydra import supplied
from border_hydra.config.run import EnvConfig
from border_hydra.config.secrets import redact, reveal
from border_hydra.config.targets import instantiate
from border_hydra.config.trust import locate
from border_hydra.envs import wrapper_statistics
from border_hydra.envs.copies.exclusive import SharedInstance
from border_hydra.envs.registry import extra_for, find_spec
from border_hydra.envs.video import cannot_render, prepare_rendering
from border_hydra.envs.wrapper_state import layers
from border_hydra.envs.wrappers import FlagLostLives, ForgetLastAction, FreshWorld, KeepScore, RepeatAction
from border_hydra.errors import InputError, did_you_mean, machine_cause, missing_extra, require

TRAINING_ONLY = (ClipReward, NormalizeReward)  # they help learning, and would distort a score
_TRAIN_WRAPPERS = "env.train_wrappers"
REUSED_WORLDS = ("gymnasium.envs.box2d.bipedal_walker:", "gymnasium.envs.box2d.car_racing:")
KINDS = "It must be a gymnasium.Env, a batched environment such as a VectorEnv, or a PettingZoo ParallelEnv."
BAD_ARGUMENT = (TypeError, ValueError, AssertionError, LookupError, AttributeError, OSError, gym.error.Error)


def make_env(config: EnvConfig, *, training: bool = False, render: bool = False) -> gym.Env:
    """Build the environment with its wrappers. `render` makes `env.render()` return RGB frames."""
    config = config.for_training() if training else config
    spec = find_spec(config)
    kwargs = dict(config.kwargs)
    if render:
        prepare_rendering(extra_for(spec))
        kwargs["render_mode"] = "rgb_array"
    if extra_for(spec) == "atari":
        env = _make_atari(config, spec, kwargs, training)
    else:
        if config.max_episode_steps is not None:
            kwargs["max_episode_steps"] = config.max_episode_steps
        elif _has_time_limit(config) and not supplied.is_supplied(spec.id):
            kwargs.setdefault("max_episode_steps", -1)  # Gymnasium's way to leave the registered limit out
        env = _construct(config, spec, kwargs)
        if str(spec.entry_point).startswith(REUSED_WORLDS):
            env = FreshWorld(env)
        elif str(spec.entry_point).startswith("minatar."):
            env = ForgetLastAction(env)
    if config.action_repeat > 1:
        env = RepeatAction(env, config.action_repeat)
    env = with_wrappers(env, config, partial(_wrap, training=training))
    if config.normalize_obs:
        wrapper_statistics.bypass(env)
    return env


def with_wrappers(env: Any, config: EnvConfig, wrap: Callable[[Any, dict[str, Any], str], Any]) -> Any:
    """Apply `env.wrappers` with `wrap`, which takes the environment, an entry and its key."""
    in_training = {id(entry): f"{_TRAIN_WRAPPERS}[{i}]" for i, entry in enumerate(config.train_wrappers)}
    try:
        for position, entry in enumerate(config.wrappers):
            env = wrap(env, entry, in_training.get(id(entry), f"env.wrappers[{position}]"))
    except BaseException:
        if hasattr(env, "close"):  # a batched simulator need not have it
            env.close()
        raise
    return env


def takes(function: Any, name: str) -> bool:
    """Return whether the function has a parameter of this name, which no `partial` has filled."""
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False
    return name in parameters and not (isinstance(function, partial) and name in function.keywords)


def exit_error(config: EnvConfig, stop: SystemExit) -> RuntimeError:
    """Return the error for an environment's `sys.exit()`, which would end the process as if all were well."""
    return RuntimeError(f"{config.id} called sys.exit({'' if stop.code is None else repr(stop.code)}).")


def _has_time_limit(config: EnvConfig) -> bool:
    targets = (
        locate(entry["_target_"], f"env.wrappers[{position}]._target_")
        for position, entry in enumerate(config.wrappers)
        if isinstance(entry.get("_target_"), str)  # `_wrap` refuses an entry without one
    )
    return any(isinstance(target, type) and issubclass(target, TimeLimit) for target in targets)


def check_limit_is_reached(env: gym.Env, config: EnvConfig) -> None:
    """Refuse a configured time limit that a shorter one beneath it would always pre-empt."""
    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)]
    if (config.max_episode_steps or _has_time_limit(config)) and limits and min(limits) < limits[0]:
        raise InputError(
            f"{config.id} is given a time limit of {limits[0]} steps, but one of {min(limits)} beneath it "
            "would end every episode first. Keep one: env.max_episode_steps, a TimeLimit in env.wrappers, or "
            "the environment's own."
        )


def _construct(config: EnvConfig, spec: EnvSpec, kwargs: dict[str, Any]) -> gym.Env:
    if config.exclusive:
        return SharedInstance(spec.id, lambda: _new_instance(config, spec, kwargs))
    return _new_instance(config, spec, kwargs)


def _from_python(creator: Any, max_episode_steps: int | None = None, **kwargs: Any) -> gym.Env:
    """Build an environment given as `env=` or `env._target_`. `gym.make` would put a spec of ours into it."""
    if max_episode_steps is not None and takes(creator, "max_episode_steps"):
        kwargs["max_episode_steps"] = max_episode_steps
    env = creator(**kwargs)
    if not isinstance(env, gym.Env):
        raise InputError(f"A function for an environment made a {type(env).__name__}. {KINDS}")
    return env if max_episode_steps is None else TimeLimit(env, max_episode_steps)


def _new_instance(config: EnvConfig, spec: EnvSpec, kwargs: dict[str, Any]) -> gym.Env:
    with building(config, spec.entry_point, extra_for(spec)) as creator:
        modes = getattr(creator, "metadata", {}).get("render_modes", ["rgb_array"])  # a function cannot tell
        if kwargs.get("render_mode") == "rgb_array" and "rgb_array" not in modes:
            raise cannot_render(config.id)
        if supplied.is_supplied(spec.id):
            return _from_python(creator, **reveal(kwargs))
        return gym.make(spec.id, **reveal(kwargs))


@contextmanager
def building(config: EnvConfig, creator: Any, extra: str | None = None) -> Iterator[Any]:
    """Yield an entry point's function, and explain a failure to load it or to build with it."""
    try:
        if isinstance(creator, str):
            creator = load_env_creator(creator)
        yield creator
    except InputError:
        raise
    except SystemExit as stop:
        raise exit_error(config, stop) from stop
    except (ImportError, gym.error.DependencyNotInstalled) as error:
        if extra:
            raise missing_extra(extra, f"env.id={config.id}") from error
        raise InputError(f"env.id={config.id} cannot be loaded: {error_text(error)}.") from error
    except BAD_ARGUMENT as error:
        if machine_cause(error):
            raise
        if isinstance(error, TypeError) and "'render_mode'" in error_text(error):
            raise cannot_render(config.id) from error
        if not (config.kwargs or "argument" in error_text(error) or isinstance(error, gym.error.Error)):
            raise  # a fault in the environment, whose traceback its author needs
        raise InputError(
            f"{config.id} cannot be built with env.kwargs={config.kwargs}: {error_text(error)}."
            + _arguments_hint(creator, config.kwargs)
        ) from error


def _make_atari(config: EnvConfig, spec: EnvSpec, kwargs: dict[str, Any], training: bool) -> gym.Env:
    atari = config.atari
    if kwargs.get("frameskip", 1) != 1:
        raise InputError(
            f"env.kwargs.frameskip={kwargs['frameskip']} would skip frames on top of the preprocessing. "
            "Set env.atari.frame_skip instead."
        )
    ale = require("ale_py", "atari", f"env.id={config.id}")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # or every emulator prints a banner
    if kwargs.get("obs_type") == "ram":
        env = _construct(config, spec, {**kwargs, "frameskip": atari.frame_skip})
    else:
        require("cv2", "atari", f"env.id={config.id}")
        env = _construct(config, spec, {"obs_type": "grayscale", **kwargs, "frameskip": 1})
        try:
            env = AtariPreprocessing(env, noop_max=atari.noop_max, frame_skip=atari.frame_skip)
        except BAD_ARGUMENT as error:
            raise InputError(f"env.atari does not fit {config.id}: {error_text(error)}.") from error
        env = FrameStackObservation(env, atari.n_stack)
        env.metadata = {**env.metadata, "render_fps": 60 / atari.frame_skip}
    if config.max_episode_steps is not None:
        env = TimeLimit(env, config.max_episode_steps)  # out here it counts actions, not frames
    if training and atari.episodic_life:
        env = FlagLostLives(env)
    if training and atari.clip_reward:
        env = ClipReward(KeepScore(env), -1.0, 1.0)
    return env


def _wrap(env: gym.Env, entry: dict[str, Any], key: str, training: bool) -> gym.Env:
    wrapper = wrapper_class(entry, key)
    training_only = isinstance(wrapper, type) and issubclass(wrapper, TRAINING_ONLY)
    keeps_score = training_only or key.startswith(_TRAIN_WRAPPERS)
    inner = KeepScore(env) if keeps_score and not env.has_wrapper_attr("true_score") else env
    wrapped = apply_wrapper(inner, entry, key)
    if not isinstance(wrapped, gym.Env):
        raise InputError(
            f"{key}: {entry['_target_']} gave a {type(wrapped).__name__}. Name a Gymnasium wrapper."
        )
    return env if training_only and not training else wrapped


def wrapper_class(entry: dict[str, Any], key: str) -> Any:
    if not isinstance(target := entry.get("_target_"), str):
        raise InputError(
            f"{key}={entry} needs a _target_, as in {{_target_: gymnasium.wrappers.FlattenObservation}}."
        )
    return locate(target, f"{key}._target_")


def apply_wrapper(env: Any, entry: dict[str, Any], key: str) -> Any:
    wrapper, target = wrapper_class(entry, key), entry["_target_"]
    kwargs = {name: value for name, value in entry.items() if name != "_target_"}
    if isinstance(kwargs.get("func"), str) and target.startswith("gymnasium."):
        name = kwargs["func"]
        raise InputError(
            f"{key}.func={name} is text. Write a function as {{_target_: {name}, _partial_: true}}."
        )
    try:
        with warnings.catch_warnings():
            # Gymnasium's rescaling wrappers say this of their own arithmetic, and YAML can give no float32.
            warnings.filterwarnings("ignore", ".*precision lowered by casting")
            return instantiate(entry | _convert_lists(wrapper, kwargs), key, env)
    except InputError:
        raise
    except (*BAD_ARGUMENT, ImportError) as error:
        raise InputError(
            f"{key}: {target} cannot wrap this environment with {kwargs}: {error_text(error)}."
            + _arguments_hint(wrapper, kwargs)
        ) from error


def error_text(error: Exception) -> str:
    """Return an error's message without secrets, to be quoted in one of ours."""
    # Gymnasium appends the creator and all its arguments to a TypeError.
    text = str(error).partition(" was raised from the environment creator")[0]
    return redact(text).strip().rstrip(".") or type(error).__name__


def _arguments_hint(function: Any, given: dict[str, Any]) -> str:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ""
    named = (p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL))
    known = [name for name in named if name != "env"]
    hint = "".join(did_you_mean(str(name), known) for name in given if name not in known)
    return hint or (f" It takes: {', '.join(known)}." if known else " It takes no arguments.")


def _convert_lists(wrapper: Callable[..., Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Turn a config's lists into tuples or arrays, where the wrapper's annotations ask for those."""
    try:
        parameters = inspect.signature(wrapper).parameters
    except (TypeError, ValueError):
        return kwargs
    return {
        name: _convert_list(value, str(parameters[name].annotation).lower()) if name in parameters else value
        for name, value in kwargs.items()
    }


def _convert_list(value: Any, annotation: str) -> Any:
    if not isinstance(value, list) or any(word in annotation for word in ("list", "sequence", "iterable")):
        return value
    if "tuple" in annotation:
        return tuple(value)
    if any(word in annotation for word in ("ndarray", "obstype", "acttype")):
        return np.array(value)
    return value
