"""Rebuilding an `EnvConfig` from the environment that a Minari dataset's metadata names."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from border_hydra.config.parse import parse
from border_hydra.config.run import AtariConfig, EnvConfig
from border_hydra.config.secrets import mark_references
from border_hydra.config.trust import check_name, check_trusted
from border_hydra.datasets.formats.minari_atari import atari_fields, is_atari
from border_hydra.errors import InputError

# `collect` stores the run's own config under this key: a spec cannot hold all of it.
ENV_CONFIG_KEY = "border_hydra_env"
VARIABLES_KEY = "border_hydra_variables"  # the environment variables that it refers to
# These wrappers only record, and change nothing in the data.
OBSERVERS = ("DataCollector", "RecordEpisodeStatistics", "RecordVideo", "HumanRendering", "RenderCollection")
# Gymnasium 1.0 moved every wrapper to another module, and renamed these and their arguments.
RENAMED = {
    "FrameStack": ("FrameStackObservation", {"num_stack": "stack_size", "lz4_compress": None}),
    "GrayScaleObservation": ("GrayscaleObservation", {}),
}


def dataset_env(metadata: dict[str, Any], source: Path, trust: bool) -> EnvConfig | None:
    """Return the recorded environment, if any, without importing it. Third-party code needs `trust`."""
    if ENV_CONFIG_KEY in metadata:
        fields = mark_references(metadata[ENV_CONFIG_KEY], metadata.get(VARIABLES_KEY, ()))
    elif spec := metadata.get("eval_env_spec") or metadata.get("env_spec"):
        fields = _spec_fields(json.loads(spec), source, trust)
    else:
        return None
    check_trusted({"env": fields}, source, trust)
    try:
        return parse(EnvConfig, {"normalize_obs": False} | fields, "env")
    except InputError as error:
        raise InputError(f"{source} describes an unusable environment: {error}") from error


def with_user_settings(recorded: EnvConfig, own: EnvConfig) -> EnvConfig:
    """Apply the user's `env.*` settings (`own`, which has no id) on top of a dataset's environment."""
    atari = {name: value for name, value in vars(own.atari).items() if value != getattr(AtariConfig, name)}
    return replace(
        own,
        id=recorded.id,
        kwargs=recorded.kwargs | own.kwargs,
        max_episode_steps=own.max_episode_steps or recorded.max_episode_steps,
        action_repeat=own.action_repeat if own.action_repeat > 1 else recorded.action_repeat,
        wrappers=recorded.wrappers + own.wrappers,
        normalize_obs=own.normalize_obs and not _recorded_normalized(recorded),
        info_keys=own.info_keys or recorded.info_keys,
        atari=replace(recorded.atari, **atari),
    )


def _recorded_normalized(env: EnvConfig) -> bool:
    """Tell whether the data came through a `NormalizeObservation`, which must then not be bypassed."""
    targets = (str(wrapper["_target_"]) for wrapper in env.wrappers)
    return not env.normalize_obs and any(target.endswith("NormalizeObservation") for target in targets)


def _spec_fields(spec: dict[str, Any], source: Path, trust: bool) -> dict[str, Any]:
    """Translate a Gymnasium `EnvSpec`, given as JSON data, to the fields of an `EnvConfig`."""
    env_id, entry_point = spec["id"], spec.get("entry_point")
    wrappers = spec.get("additional_wrappers") or []
    registered = gym.registry.get(env_id)
    if registered is not None and registered.entry_point == entry_point:
        # gym.make adds the wrappers that the registration lists.
        wrappers = wrappers[len(registered.additional_wrappers) :]
    elif entry_point and not is_atari(spec):
        check_name(entry_point, source, trust)
        if registered is None and _is_foreign(entry_point, source):
            env_id = f"{entry_point.partition(':')[0]}:{env_id}"
    fields = {
        "id": env_id,
        "kwargs": {key: value for key, value in (spec.get("kwargs") or {}).items() if key != "render_mode"},
        "max_episode_steps": spec.get("max_episode_steps"),
        "wrappers": [_wrapper(wrapper, source) for wrapper in wrappers if not _only_observes(wrapper)],
    }
    return atari_fields(fields, source) if is_atari(spec) else fields


def _only_observes(wrapper: dict[str, Any]) -> bool:
    module, _, name = wrapper["entry_point"].partition(":")
    return module.startswith(("gymnasium.", "minari.")) and name.removesuffix("V0") in OBSERVERS


def _is_foreign(entry_point: str, source: Path) -> bool:
    """Tell whether the id needs its module in front of it. The ids of the extras are found without."""
    try:
        check_name(entry_point, source, False)
    except InputError:
        return True
    return False


def _wrapper(spec: dict[str, Any], source: Path) -> dict[str, Any]:
    if spec["kwargs"] is None:
        raise InputError(
            f"{source} names the wrapper {spec['entry_point']} without its arguments, so the environment "
            "cannot be rebuilt. Describe it yourself with env.id and env.wrappers."
        )
    module, _, name = spec["entry_point"].partition(":")
    kwargs = spec["kwargs"]
    if module.startswith("gymnasium.wrappers."):
        current, keys = RENAMED.get(name, (name, {}))
        if current in gym.wrappers.__all__:
            module, name = "gymnasium.wrappers", current
            kwargs = {new: value for key, value in kwargs.items() if (new := keys.get(key, key))}
    return {**kwargs, "_target_": f"{module}.{name}"}
