"""Checks that a Hydra launcher can run, fills in its settings, and records them for a resume."""

import copy
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from border_hydra.config.compose.raw import as_written
from border_hydra.errors import InputError, require
from border_hydra.machine import cores

NAMES = {
    "BasicLauncher": "basic",
    "PackedLauncher": "packed",
    "JoblibLauncher": "joblib",
    "LocalLauncher": "submitit_local",
    "SlurmLauncher": "submitit_slurm",
    "RayLauncher": "ray",
}
EXTRAS = {
    "joblib": "joblib",
    "submitit_local": "submitit",
    "submitit_slurm": "submitit",
    "slurm": "submitit",
    "ray": "ray",
    "ray_cluster": "ray",
}
MAX_TIMEOUTS = 100


def require_extra(name: str) -> None:
    if name in EXTRAS:
        extra = EXTRAS[name]
        require(f"hydra_plugins.hydra_{extra}_launcher", extra, f"hydra/launcher={name}")


def check_available(cfg: DictConfig, folder: Path) -> None:
    if name_of(cfg).startswith("submitit") and "%" in str(folder.absolute()):
        raise InputError(
            f"The sweep's folder, {folder.absolute()}, has a % in its path, which Slurm and submitit would "
            "replace in the names of their files. Choose another hydra.sweep.dir."
        )
    if name_of(cfg) == "submitit_slurm" and not shutil.which("sbatch"):
        raise InputError(
            "The Slurm launcher needs sbatch, which is not on PATH. Run this on a cluster's login node, "
            "or rehearse here with hydra/launcher=submitit_local."
        )


def name_of(cfg: DictConfig) -> str:
    """Return the name of the launcher's plugin, such as "ray" for `hydra/launcher=ray_cluster`."""
    kind = str(cfg.hydra.launcher._target_).rpartition(".")[2]
    return NAMES.get(kind, str(cfg.hydra.runtime.choices["hydra/launcher"]))


def parallel_jobs(threads: int) -> int:
    """Return how many jobs of this many threads the machine can run at once."""
    return max(1, cores() // threads)


def with_training_defaults(cfg: DictConfig, threads: int) -> DictConfig:
    """Return a copy whose unset launcher settings give each job `threads` cores and allow requeuing."""
    cfg = copy.deepcopy(cfg)
    name, launcher = name_of(cfg), cfg.hydra.launcher
    if name == "joblib":
        if launcher.n_jobs == -1:
            launcher.n_jobs = parallel_jobs(threads)
        if launcher.batch_size == "auto":
            launcher.batch_size = "1"
    elif name.startswith("submitit"):
        if launcher.cpus_per_task is None:
            launcher.cpus_per_task = threads
        given = as_written(cfg.hydra.overrides.hydra)
        chosen = any("hydra.launcher.max_num_timeout=" in text for text in given)
        if name == "submitit_slurm" and launcher.max_num_timeout == 0 and not chosen:
            launcher.max_num_timeout = MAX_TIMEOUTS
    elif name == "ray" and "num_cpus" not in launcher.ray.remote:
        OmegaConf.update(launcher, "ray.remote.num_cpus", threads, force_add=True)
    return cfg


def to_record(cfg: DictConfig) -> dict[str, Any]:
    """Return the launcher's name and the settings that differ from its defaults, for sweep.json."""
    name, store = name_of(cfg), ConfigStore.instance()
    defaults: dict[str, Any] = {}
    if f"{name}.yaml" in store.list("hydra/launcher"):
        defaults = dict(_flatten(OmegaConf.to_container(store.load(f"hydra/launcher/{name}.yaml").node)))
    written = dict(_flatten(OmegaConf.to_container(cfg.hydra.launcher)))
    resolved = _flatten(OmegaConf.to_container(cfg.hydra.launcher, resolve=True, enum_to_str=True))
    settings = {
        key: written[key] if "oc.env" in str(written.get(key)) else value  # it may be a secret
        for key, value in resolved
        if key != "_target_" and (key not in defaults or written.get(key) != defaults[key])
    }
    return {"name": name, "settings": settings}


def restore(cfg: DictConfig, record: dict[str, Any], overrides: list[str]) -> None:
    """Put the recorded settings back, except those that `overrides` give."""
    given = {text.lstrip("+~").partition("=")[0] for text in overrides}
    for key, value in record.get("settings", {}).items():
        if f"hydra.launcher.{key}" not in given:
            OmegaConf.update(cfg.hydra.launcher, key, value, force_add="." in key)


def untrusted_setting(record: dict[str, Any]) -> str | None:
    """Return the first part of a recorded launcher that could run a command or reach a host, if any."""
    if record.get("name") not in NAMES.values():
        return f"hydra/launcher={record.get('name')}"
    settings = record.get("settings", {})
    if not isinstance(settings, dict):
        raise InputError(f"The launcher's recorded settings are {settings!r}. Name one: hydra/launcher=basic")
    for key, value in settings.items():
        word = isinstance(value, str) and re.fullmatch(r"[\w:,-]+", value) and re.fullmatch(r"[a-z]\w*", key)
        if not (value is None or isinstance(value, int | float) or word):
            return f"hydra.launcher.{key}={value!r}"
    return None


def _flatten(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
