"""Turns the patches under `evaluation.variants` into configs of environments."""

import re
from dataclasses import replace

from border_hydra.config.parse import parse, refuse_unknown
from border_hydra.config.patches import merged
from border_hydra.config.run import EnvConfig, RunConfig
from border_hydra.errors import InputError

_PATCHED = ("id", "_target_", "kwargs", "max_episode_steps", "wrappers", "action_repeat", "atari")


def variant_envs(config: RunConfig) -> dict[str, EnvConfig]:
    """Return each variant's environment, by name. A null one is switched off."""
    env, variants = config.env, {}
    for name, patch in config.evaluation.variants.items():
        if patch is None:
            continue
        key = f"evaluation.variants.{name}"
        if not re.fullmatch(r"[\w-]+", str(name)):
            raise InputError(f"{key} needs a name of letters, digits, _ and -, as it is part of a metric's.")
        if env.exclusive or not config.evaluation.episodes:
            fix = "env.exclusive=false" if env.exclusive else "evaluation.episodes=10"
            raise InputError(f"{key} is played in instances of its own. Remove it, or set {fix}.")
        refuse_unknown(patch, _PATCHED, key, ())
        base = {field: value for field, value in env.as_section().items() if field in _PATCHED}
        if "id" in patch:
            base["_target_"] = None
        patched = parse(EnvConfig, merged(base, patch), key)
        variants[str(name)] = replace(env, **{field: getattr(patched, field) for field in _PATCHED})
    return variants
