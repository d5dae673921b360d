"""Finds what could run code when someone else's sweep folder is resumed."""

from itertools import chain

from border_hydra.config.trust import check_links, check_trusted
from border_hydra.console import shell_path
from border_hydra.errors import InputError
from border_hydra.runs.folder import MANIFEST
from border_hydra.sweeps.folder import Manifest, SweepFolder
from border_hydra.sweeps.launch import launchers


def check_sweep_trusted(folder: SweepFolder, manifest: Manifest) -> None:
    """Refuse a sweep that can be continued only with --trust."""
    found = (
        next(filter(_can_call_resolver, manifest.amendments), None)
        or _untrusted_in_study(manifest)
        or launchers.untrusted_setting(manifest.launcher)
    )
    if found:
        raise InputError(
            f"{folder.path / MANIFEST} holds {found}, which can run code. If you trust the folder, run: "
            f"border-hydra resume {shell_path(folder.path)} --trust"
        )
    check_links(folder.path, False)
    for job in manifest.jobs:
        if folder.config_file(job).exists():
            check_trusted(folder.read_config(job, manifest.amendments), folder.config_file(job), False)


def resume_command(folder: SweepFolder, trust: bool = False) -> str:
    """Return the command that continues the sweep. It has --trust if the files need it, or if `trust`."""
    try:
        check_sweep_trusted(folder, folder.read_manifest())
    except InputError:
        trust = True
    return f"border-hydra resume {shell_path(folder.path)}{' --trust' if trust else ''}"


def _untrusted_in_study(manifest: Manifest) -> str | None:
    """Return what could run code when a study composes new trials: a config folder or a resolver."""
    if not manifest.study:
        return None
    if manifest.config_dirs:
        return f"--config-dir {manifest.config_dirs[0]}"
    params = manifest.study.settings.params
    drawn = [pair for job in manifest.jobs for pair in job.params.items()]
    texts = [
        *manifest.study.overrides,
        *chain(*manifest.study.tasks),
        *(f"{key}={value}" for key, value in (*params.items(), *drawn)),
    ]
    return next(
        (text for text in texts if _can_call_resolver(text) or "hydra" in text.partition("=")[0]), None
    )


def _can_call_resolver(override: str) -> bool:
    """Return whether the override holds an interpolation, or names a config file outside conf/."""
    key, _, value = override.replace("\\", "").partition("=")  # Hydra's grammar reads $\{ as ${
    is_choice = "." not in key.partition("@")[0] and not value.startswith("{")
    return "${" in key + value or "/" in key or (is_choice and "/" in value)
