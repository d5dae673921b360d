"""Finds the package versions and the git commit that a run records."""

import functools
import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

_PACKAGES = ("border-hydra", "torch", "numpy", "gymnasium", "pytorch-lightning", "hydra-core", "wandb")
_SIMULATORS = ("mujoco", "box2d", "ale-py", "gymnasium-robotics", "minari")


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _PACKAGES + _SIMULATORS:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@functools.cache
def git_commit(folder: Path) -> str | None:
    """Return the current commit of the repository that `folder` lies in, or None if it lies in none."""
    try:
        done = subprocess.run(
            ["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True, text=True, timeout=10
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() if done.returncode == 0 else None
