"""How much memory a run needs, and how much there is."""

import dataclasses
import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from border_hydra.config.parts import MultiCriticConfig, NetworkConfig
from border_hydra.config.run import RunConfig
from border_hydra.data.replay import replay_bytes
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError

_ATARI_CNN_PARAMETERS = 1_700_000
_COPIES = 5  # weights, gradients, Adam's two moments, and a target


def _counters(file: Path) -> dict[str, int]:
    return {words[0].rstrip(":"): int(words[1]) for words in map(str.split, file.read_text().splitlines())}


def _cgroup_room(root: Path, membership: Path) -> Iterator[int]:
    """What each control group above this process still allows. The system can drop inactive file pages."""
    for line in membership.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers == "":
            top, names = root, ("memory.max", "memory.current", "inactive_file")
        elif "memory" in controllers.split(","):
            top = root / "memory"
            names = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"
        else:
            continue
        own = Path(group.lstrip("/"))
        for folder in (top / level for level in (own, *own.parents)):
            try:
                limit, used = (int((folder / name).read_text()) for name in names[:2])
                yield limit - used + _counters(folder / "memory.stat").get(names[2], 0)
            except (OSError, ValueError):  # no such group in this container, or no limit ("max")
                continue


def available_bytes(cgroups: Path = Path("/sys/fs/cgroup"), proc: Path = Path("/proc")) -> int:
    try:
        free = _counters(proc / "meminfo")["MemAvailable"] * 1024
    except (OSError, KeyError):  # not Linux: all the memory there is, where the system tells
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 2**63
    membership = proc / "self" / "cgroup"
    return min([free, *_cgroup_room(cgroups, membership)]) if membership.exists() else free


def _network_floats(part: Any, spaces: Spaces, batch_size: int) -> int:
    if isinstance(part, NetworkConfig):
        if part._target_:
            return 0  # unknown until it is built
        if part.kind == "atari_cnn":
            return _COPIES * _ATARI_CNN_PARAMETERS
        sizes = [math.prod(spaces.obs_shape), *part.units, spaces.action_dim]
        return _COPIES * sum(a * b for a, b in itertools.pairwise(sizes)) + 2 * batch_size * sum(sizes)
    if not dataclasses.is_dataclass(part):
        return 0
    floats = sum(_network_floats(getattr(part, f.name), spaces, batch_size) for f in dataclasses.fields(part))
    return floats * (part.n_nets if isinstance(part, MultiCriticConfig) else 1)


def needs(config: RunConfig, spaces: Spaces) -> tuple[int, int]:
    """Bytes for one member's buffer, and an estimate for its networks and their update."""
    buffer = replay_bytes(config.buffer, spaces, config.env.n_envs) if config.online else 0
    return buffer, 4 * _network_floats(config.agent, spaces, config.agent.batch_size)


def check_fits(config: RunConfig, spaces: Spaces, members: int) -> None:
    buffer, networks = needs(config, spaces)
    total, available = members * (buffer + networks), available_bytes()
    if total <= available:
        return
    if buffer >= networks:
        cause, fix = f"buffer.capacity={config.buffer.capacity}", "Lower buffer.capacity"
    else:
        cause = "these networks and this batch size"
        fix = "Lower network.units, critic.n_nets or agent.batch_size"
    what = "A run" if members == 1 else f"A pack of {members} runs"
    raise InputError(
        f"{what} with {cause} needs {total / 1e9:,.1f} GB of memory, "
        f"and {available / 1e9:,.1f} GB is available. {fix}{', or n_seeds' if members > 1 else ''}."
    )
