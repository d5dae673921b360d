"""Finds the cores, the memory and the cache folder that this process may use, within a container's limits."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

CGROUPS, PROC = Path("/sys/fs/cgroup"), Path("/proc")
# By whether the control groups are of version 2.
_QUOTA_FILES = {True: ["cpu.max"], False: ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}
_MEMORY_NAMES = {
    True: ("memory.max", "memory.current", "inactive_file"),
    False: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def cores(cgroups: Path = CGROUPS, proc: Path = PROC) -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder, unified in _control_groups("cpu", cgroups, proc):
        with suppress(OSError, ValueError):  # no such group in this container, or no limit ("max")
            text = " ".join((folder / name).read_text() for name in _QUOTA_FILES[unified])
            quota, period = map(int, text.split())
            if quota > 0:
                count = min(count, max(1, quota // period))
    return count


def available_bytes(cgroups: Path = CGROUPS, proc: Path = PROC) -> int:
    try:
        free = _counters(proc / "meminfo")["MemAvailable"] * 1024
    except (OSError, KeyError):  # not Linux: all the memory there is, where the system tells
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 2**63
    for folder, unified in _control_groups("memory", cgroups, proc):
        *files, droppable = _MEMORY_NAMES[unified]  # the system can drop inactive file pages
        with suppress(OSError, ValueError):
            limit, used = (int((folder / name).read_text()) for name in files)
            free = min(free, limit - used + _counters(folder / "memory.stat").get(droppable, 0))
    return free


def cache_folder() -> Path:
    named = os.environ.get("BORDER_HYDRA_CACHE_DIR")
    return Path(named).expanduser() if named else user_cache_path("border-hydra")


def _control_groups(controller: str, root: Path, proc: Path) -> Iterator[tuple[Path, bool]]:
    """Yield the folder of each control group above this process, and whether it is of version 2."""
    membership = proc / "self" / "cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers == "" or controller in controllers.split(","):
            top, own = root / controller if controllers else root, Path(group.lstrip("/"))
            yield from ((top / level, controllers == "") for level in (own, *own.parents))


def _counters(file: Path) -> dict[str, int]:
    return {words[0].rstrip(":"): int(words[1]) for words in map(str.split, file.read_text().splitlines())}
