"""Telling what kind of environment an object is, and how a batched one starts its next episodes."""

from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv

from border_hydra.errors import InputError

FINAL_OBS_KEYS = ("final_obs", "final_observation")  # ManiSkill has the second, from Gymnasium 0.29
DECLARE = (
    'Declare it, as in metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}: SAME_STEP if the step that '
    "ends an episode returns the next one's first observation, NEXT_STEP if the step after it does, and "
    'DISABLED if it waits for reset(options={"reset_mask": ended}).'
)


def layers(env: Any) -> Iterator[Any]:
    """Yield each wrapper from the outermost inwards, and then the environment itself."""
    yield env
    while getattr(env, "unwrapped", env) is not env and hasattr(env, "env"):
        yield (env := env.env)


def attribute(env: Any, name: str, default: Any = None) -> Any:
    """Return the attribute of the outermost layer that has it."""
    return next((getattr(layer, name) for layer in layers(env) if hasattr(layer, name)), default)


def is_team(env: Any) -> bool:
    return hasattr(env, "possible_agents") and not is_batched(env)


def is_batched(env: Any) -> bool:
    return isinstance(env, VectorEnv) or attribute(env, "single_action_space") is not None


def is_envpool(env: Any) -> bool:
    return any(cls.__module__.startswith("envpool.") for cls in type(env).__mro__)


def declared_mode(env: Any, name: str | None) -> AutoresetMode | None:
    """Return the autoreset mode that the environment states, or None."""
    metadata = getattr(env, "metadata", None) or {}
    # ALE writes its mode into the metadata that all VectorEnvs inherit, so its attribute comes first.
    mode = attribute(env, "autoreset_mode") or metadata.get("autoreset_mode")
    if mode is None:
        is_isaac_lab = attribute(env, "is_vector_env") is True and not isinstance(env, VectorEnv)
        return AutoresetMode.SAME_STEP if is_isaac_lab else None
    for each in AutoresetMode:
        if str(getattr(mode, "value", mode)).replace("_", "").lower() == each.value.lower():
            return each
    raise InputError(f"{name} has the unknown autoreset_mode {mode!r}. {DECLARE}")


def final_observations(info: Mapping[str, Any]) -> Any:
    """Return the last observations that a step's info holds, or None. Only the ended rows count."""
    return next((info[key] for key in FINAL_OBS_KEYS if info.get(key) is not None), None)


def has_finite_horizon(env: Any) -> bool:
    """Return whether the time limit is part of the task, as Isaac Lab's config can say."""
    return getattr(attribute(env, "cfg"), "is_finite_horizon", False) is True
