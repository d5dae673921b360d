"""Adjusts the values that a config has inherited to the keys that the user has set."""

from collections.abc import Collection
from typing import Any

from omegaconf import DictConfig, open_dict

from border_hydra.config.checks import ADAMW_FIELDS
from border_hydra.config.compose.folders import CONF_DIR
from border_hydra.config.compose.raw import as_written, value_at
from border_hydra.config.yaml_file import read_yaml

DEFAULT_ENV = "CartPole-v1"
# Each pair says one thing in two units, so giving one replaces the other.
ALTERNATIVES = (("max_opts", "max_env_steps"), ("eval_interval", "eval_env_interval"))


def clear_replaced_values(cfg: DictConfig, given: Collection[str], written: Collection[str] = ()) -> None:
    """Clear the inherited values that an override replaces, as `max_env_steps` replaces `max_opts`.

    `given` are the keys that overrides set, and `written` are those that the user's own files set.
    """
    trainer, optimizer, env = (_section(cfg, name) for name in ("trainer", "optimizer", "env"))
    with open_dict(cfg):
        for name, other in (pair for both in ALTERNATIVES for pair in (both, both[::-1])):
            if f"trainer.{name}" in given and f"trainer.{other}" not in given and trainer.get(name):
                cfg.trainer[other] = None
        for name, other in (("id", "_target_"), ("_target_", "id")):
            if f"env.{name}" in given and f"env.{other}" not in given and env.get(name) and env.get(other):
                cfg.env[other] = None
        exclusive = "env.exclusive" in given and env.get("exclusive") is True
        user_set_n_envs = "env.n_envs" in given or "env.n_envs" in written
        if exclusive and not user_set_n_envs and env.get("n_envs") in _built_in_values("agent", "env.n_envs"):
            cfg.env.n_envs = 1
        switched = "optimizer.kind" in given
        if switched and optimizer.get("_target_") and "optimizer._target_" not in given:
            cfg.optimizer._target_ = optimizer["_target_"] = None
            if not any(key.startswith("optimizer.kwargs") for key in given):
                cfg.optimizer.kwargs = {}
        to_adam = switched and str(optimizer.get("kind")).lower() == "adam"
        for name in ADAMW_FIELDS:
            key = f"optimizer.{name}"
            if name not in optimizer or key in given:
                continue
            own_class = optimizer.get("_target_") and key not in written
            if to_adam or (own_class and optimizer[name] in _built_in_values("optimizer", name)):
                del cfg.optimizer[name]


def set_default_env(cfg: DictConfig) -> None:
    """Give an unset `env.id` the name of `env._target_`, or else the default if there is no dataset."""
    env, has_dataset = _section(cfg, "env"), _section(cfg, "dataset").get("source") is not None
    name = env.get("_target_") or (None if has_dataset else DEFAULT_ENV)
    if name and env.get("id") is None and isinstance(cfg.get("env"), DictConfig):
        with open_dict(cfg):
            cfg.env.id = name


def _built_in_values(group: str, key: str) -> list[Any]:
    """List the values that the group's built-in options give a key."""
    values = (value_at(read_yaml(path), key) for path in (CONF_DIR / group).glob("*.yaml"))
    return [value for value in values if value is not None]


def _section(cfg: DictConfig, name: str) -> dict[str, Any]:
    """Return a section unresolved, since an interpolation may need what only a running job has."""
    node = cfg.get(name)
    return as_written(node) if isinstance(node, DictConfig) else {}
