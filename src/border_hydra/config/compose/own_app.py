"""Applies this project's composition rules to a config that the user's own Hydra app composed."""

import copy
from collections.abc import Sequence
from typing import Any

from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from border_hydra.config.compose.folders import add_config_dirs
from border_hydra.config.compose.hydra_private import StockLoader, recorded_search_path
from border_hydra.config.compose.implications import ALTERNATIVES, clear_replaced_values, set_default_env
from border_hydra.config.compose.loader import ProjectLoader
from border_hydra.config.compose.overrides import key_of
from border_hydra.config.compose.raw import Raw, as_written, rebase, value_at
from border_hydra.errors import InputError


def apply_project_rules(
    cfg: DictConfig, running: Any, later: Sequence[str] = ()
) -> tuple[DictConfig, set[str]]:
    """Return `cfg` as `ProjectLoader` would have composed it, keeping the program's later edits.

    `running` is the `hydra` section of the enclosing Hydra job, if there is one. `later` are overrides that
    the caller will apply afterwards. Also returns the keys that the job's overrides and `later` set.
    """
    hydra = cfg.hydra if "hydra" in cfg else running
    result = copy.deepcopy(cfg)
    OmegaConf.set_readonly(result, False)
    given = {key_of(override) for override in as_written(hydra.overrides.task)} if hydra else set()
    if hydra and (both := _composed_both_ways(hydra)):
        stock, ours = both
        current = {key: value for key, value in as_written(cfg).items() if key != "hydra"}
        rebased = rebase(current, stock, ours)
        with open_dict(result):
            for key in current:
                if key not in rebased:
                    del result[key]
                elif rebased[key] != current[key]:
                    del result[key]
                    result[key] = rebased[key]
        if value_at(current, "optimizer._target_") != value_at(stock, "optimizer._target_"):
            clear_replaced_values(result, (), given)  # the program chose the class
    else:
        clear_replaced_values(result, given)
        _check_one_unit(result, given | set(map(key_of, later)))
    given |= set(map(key_of, later))
    if "env.id" not in given and "dataset.source" not in map(key_of, later):
        set_default_env(result)
    return result, given


def _composed_both_ways(hydra: Any) -> tuple[Raw, Raw] | None:
    """Compose the job's overrides with Hydra's loader and with ours. Return None if that fails."""
    sources = hydra.runtime.config_sources
    add_config_dirs(source.path for source in sources if source.provider == "command-line")
    overrides = as_written(hydra.overrides.hydra) + as_written(hydra.overrides.task)
    path = recorded_search_path(sources)
    try:
        stock, ours = (
            as_written(loader.load_configuration(hydra.job.config_name, overrides, RunMode.RUN))
            for loader in (StockLoader(path), _WithoutDefaultEnv(search_path=path))
        )
    except (HydraException, ValueError):
        return None
    return stock, ours


class _WithoutDefaultEnv(ProjectLoader):
    """Leaves `env.id` unset, since the program may have set a dataset that brings its own environment."""

    def postprocess(self, cfg: DictConfig, given: set[str]) -> None:
        super().postprocess(cfg, given | {"env.id"})


def _check_one_unit(cfg: DictConfig, given: set[str]) -> None:
    """Refuse a setting given both in opts and in env steps, if it is unknown which one the user set."""
    trainer = as_written(cfg).get("trainer")
    for opts, env_steps in ALTERNATIVES if isinstance(trainer, dict) else ():
        if trainer.get(opts) and trainer.get(env_steps) and f"trainer.{opts}" not in given:
            raise InputError(
                f"trainer.{opts}={trainer[opts]} is set beside trainer.{env_steps}={trainer[env_steps]}, and "
                f"hydra.compose does not tell which you gave. Set the other to null, or pass "
                "return_hydra_config=True."
            )
