"""Composes a run's config with Hydra, and applies overrides to a saved one."""

import copy
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra import version
from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime, env_override
from hydra.types import RunMode
from omegaconf import DictConfig

from border_hydra.config import unused_keys
from border_hydra.config.compose.folders import NEW_FOLDER, PRIMARY, add_config_dirs
from border_hydra.config.compose.hydra_private import Hydra
from border_hydra.config.compose.loader import ProjectLoader
from border_hydra.config.compose.overrides import normalize_overrides, parse_override
from border_hydra.config.compose.own_app import apply_project_rules
from border_hydra.config.compose.raw import Raw, as_written, escaped, resolving, to_raw, translated_errors
from border_hydra.config.compose.saved import SavedLoader
from border_hydra.config.paths import pin_paths
from border_hydra.config.resolve import resolve
from border_hydra.config.secrets import with_variables
from border_hydra.errors import InputError


def compose(overrides: Sequence[str], config_dirs: Iterable[Path | str] = ()) -> Raw:
    """Compose a config as a plain dict, with its interpolations resolved. `resolve` then checks it."""
    with hydra_app(config_dirs) as hydra:
        return _raw_and_folder(compose_config(hydra, overrides))[0]


def compose_run(overrides: Sequence[str], config_dirs: Iterable[Path | str] = ()) -> tuple[Raw, Path | None]:
    """Compose a config for a run outside a Hydra job, and check it for keys that have no effect.

    Returns the config and the run's folder, which is None when any new folder will do.
    """
    with hydra_app(config_dirs) as hydra:
        cfg = compose_config(hydra, overrides)
        raw, folder = _raw_and_folder(cfg)
    if unused := job_settings(cfg):
        raise InputError(
            f"{', '.join(unused)} needs a Hydra job around the Trainer. Use `train`, or call build within "
            "@hydra.main."
        )
    _check_unused_keys(raw, set_by_user(hydra.config_loader))
    return raw, folder


def from_config(cfg: DictConfig, overrides: Sequence[str] = ()) -> tuple[Raw, Path | None]:
    """Do what `compose_run` does for a config that the user's own Hydra composed, and apply `overrides`."""
    running = HydraConfig.get() if HydraConfig.initialized() and "hydra" not in cfg else None
    with hydra_app():
        ours, given = apply_project_rules(cfg, running, overrides)
    folder: Path | None
    if running is not None:
        raw, folder = pin_paths(to_raw(ours), Path(running.runtime.cwd)), Path(running.runtime.output_dir)
    else:
        raw, folder = _raw_and_folder(ours) if "hydra" in ours else (to_raw(ours), None)
    raw = apply_overrides(raw, overrides)
    _check_unused_keys(raw, given)
    return raw, folder


def apply_overrides(raw: Raw, overrides: Sequence[str]) -> Raw:
    """Return a copy of a saved config with the overrides applied. Its own text is never interpolated."""
    if not overrides:
        return copy.deepcopy(raw)
    for override in map(parse_override, normalize_overrides(overrides, sweep=False)):
        if override.is_sweep_override():
            raise InputError(
                f"{override.input_line} is a sweep, but this command makes one run. Give one value."
            )
        if override.is_hydra_override() or override.key_or_group == "search":
            raise InputError(
                f"{override.input_line} cannot be applied to a saved config. Start a new run with it."
            )
    with hydra_app(saved=raw) as hydra:
        return to_raw(compose_config(hydra, overrides))


@contextmanager
def hydra_app(config_dirs: Iterable[Path | str] = (), saved: Raw | None = None) -> Iterator[Hydra]:
    """Yield a Hydra instance that reads conf/, or a saved config, and the user's folders.

    It leaves an enclosing Hydra application's state alone.
    """
    folders = add_config_dirs(config_dirs)
    versions, runtime = version.VersionBase.instance(), JobRuntime.instance()
    base, name = versions.version_base, runtime.get("name")
    version.setbase("1.3")
    try:
        yield Hydra("border-hydra", ProjectLoader(folders) if saved is None else SavedLoader(saved, folders))
    finally:
        versions.version_base = base
        runtime.set("name", name)


def compose_config(hydra: Hydra, overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
    """Compose the primary config, and raise Hydra's errors as `InputError`."""
    with translated_errors(overrides):
        return hydra.compose_config(PRIMARY, list(overrides), mode)


def set_by_user(loader: ConfigLoader) -> set[str]:
    """Return the keys that the user set in the config that this loader composed last."""
    assert isinstance(loader, ProjectLoader)
    return loader.set_by_user


def output_dir(cfg: DictConfig, section: str) -> Path:
    """Return the folder in `hydra.run.dir` or `hydra.sweep.dir`. `section` is "run" or "sweep"."""
    with resolving(cfg):
        folder = cfg.hydra[section].dir
    if not folder:
        raise InputError(f"hydra.{section}.dir is empty. Give it a folder, or leave it out for a new one.")
    return Path(folder).expanduser()


def is_chosen(cfg: DictConfig, section: str) -> bool:
    """Return whether the user set `hydra.run.dir` or `hydra.sweep.dir`. `section` is "run" or "sweep"."""
    return bool(as_written(cfg.hydra[section])["dir"] != NEW_FOLDER)


def job_settings(cfg: DictConfig) -> dict[str, Any]:
    """Return the `hydra` settings in use that only a Hydra job honours, such as `hydra.job.chdir`."""
    hydra = cfg.hydra
    with resolving(cfg):
        settings = {
            "hydra.callbacks": bool(hydra.callbacks),
            "hydra.job.chdir": hydra.job.chdir,
            "hydra.job.env_set": dict(hydra.job.env_set),
            "hydra.job_logging": bool(hydra.job_logging and hydra.job_logging.get("root")),
            "hydra.output_subdir": hydra.output_subdir,
        }
    return {key: value for key, value in settings.items() if value}


def raw_for_folder(cfg: DictConfig, folder: Path) -> Raw:
    """Return the config as plain data, resolved as it would be for a job that runs in `folder`."""
    cfg.hydra.runtime.output_dir = escaped(os.path.abspath(folder))
    with resolving(cfg), env_override(dict(cfg.hydra.job.env_set)):
        return with_variables(to_raw(cfg), cfg.hydra.job.env_set)


def _check_unused_keys(raw: Raw, given: set[str]) -> None:
    try:
        config = resolve(raw)
    except InputError:  # the job that trains it will refuse it
        return
    unused_keys.check(raw, config, given)


def _raw_and_folder(cfg: DictConfig) -> tuple[Raw, Path | None]:
    folder = output_dir(cfg, "run")
    raw = raw_for_folder(cfg, folder)
    is_needed = is_chosen(cfg, "run") or folder.name in repr(raw)  # the config may refer to its folder
    return raw, folder if is_needed else None
