"""Compose a run's config with Hydra, and change one that was composed earlier."""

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
from border_hydra.config.compose.own_app import with_our_rules
from border_hydra.config.compose.raw import Raw, as_written, escaped, resolving, to_raw, translated_errors
from border_hydra.config.compose.saved import SavedLoader
from border_hydra.config.paths import pin_paths
from border_hydra.config.resolve import resolve
from border_hydra.config.secrets import with_variables
from border_hydra.errors import InputError


def compose(overrides: Sequence[str], config_dirs: Iterable[Path | str] = ()) -> Raw:
    """The config as a plain dict, interpolations resolved. `resolve` checks its keys and values."""
    with hydra_app(config_dirs) as hydra:
        return _with_folder(compose_config(hydra, overrides))[0]


def compose_run(overrides: Sequence[str], config_dirs: Iterable[Path | str] = ()) -> tuple[Raw, Path | None]:
    """`compose` with its check of idle keys, and the run's folder. That is None when any new one will do."""
    with hydra_app(config_dirs) as hydra:
        cfg = compose_config(hydra, overrides)
        raw, folder = _with_folder(cfg)
    if unused := job_settings(cfg):
        raise InputError(
            f"{', '.join(unused)} needs a Hydra job around the Trainer. Use `train`, or call build within "
            "@hydra.main."
        )
    _check_unused_keys(raw, set_by_user(hydra.config_loader))
    return raw, folder


def from_config(cfg: DictConfig, overrides: Sequence[str] = ()) -> tuple[Raw, Path | None]:
    """`compose_run` for a config that the user's own Hydra composed, with `overrides` laid on it."""
    running = HydraConfig.get() if HydraConfig.initialized() and "hydra" not in cfg else None
    with hydra_app():
        ours, given = with_our_rules(cfg, running, overrides)
    folder: Path | None
    if running is not None:
        raw, folder = pin_paths(to_raw(ours), Path(running.runtime.cwd)), Path(running.runtime.output_dir)
    else:
        raw, folder = _with_folder(ours) if "hydra" in ours else (to_raw(ours), None)
    raw = apply_overrides(raw, overrides)
    _check_unused_keys(raw, given)
    return raw, folder


def apply_overrides(raw: Raw, overrides: Sequence[str], config_dirs: Iterable[Path | str] = ()) -> Raw:
    """A copy of a saved config with keys set and groups switched. Its own text is never interpolated."""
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
    with hydra_app(config_dirs, raw) as hydra:
        return to_raw(compose_config(hydra, overrides))


@contextmanager
def hydra_app(config_dirs: Iterable[Path | str] = (), saved: Raw | None = None) -> Iterator[Hydra]:
    """A Hydra over conf/, or over a saved config, and the user's folders.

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
    with translated_errors(overrides):
        return hydra.compose_config(PRIMARY, list(overrides), mode)


def set_by_user(loader: ConfigLoader) -> set[str]:
    """The keys that the user set in what a `hydra_app` composed last."""
    assert isinstance(loader, ProjectLoader)
    return loader.set_by_user


def output_dir(cfg: DictConfig, section: str) -> Path:
    """The folder that `hydra.run.dir` or `hydra.sweep.dir` gives."""
    with resolving(cfg):
        folder = cfg.hydra[section].dir
    if not folder:
        raise InputError(f"hydra.{section}.dir is empty. Give it a folder, or leave it out for a new one.")
    return Path(folder).expanduser()


def is_chosen(cfg: DictConfig, section: str) -> bool:
    """Whether the user chose that folder."""
    return bool(as_written(cfg.hydra[section])["dir"] != NEW_FOLDER)


def job_settings(cfg: DictConfig) -> dict[str, Any]:
    """The keys under `hydra` that are set to act on a job, which only a Hydra job honours."""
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


def raw_in(cfg: DictConfig, folder: Path) -> Raw:
    """The config as a job that runs in `folder` will see it."""
    cfg.hydra.runtime.output_dir = escaped(os.path.abspath(folder))
    with resolving(cfg), env_override(dict(cfg.hydra.job.env_set)):
        return with_variables(to_raw(cfg), cfg.hydra.job.env_set)


def _check_unused_keys(raw: Raw, given: set[str]) -> None:
    try:
        config = resolve(raw)
    except InputError:  # the job that trains it will refuse it
        return
    unused_keys.check(raw, config, given)


def _with_folder(cfg: DictConfig) -> tuple[Raw, Path | None]:
    folder = output_dir(cfg, "run")
    raw = raw_in(cfg, folder)
    is_needed = is_chosen(cfg, "run") or folder.name in repr(raw)  # the config may refer to its folder
    return raw, folder if is_needed else None
