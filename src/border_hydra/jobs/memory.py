"""Estimates how much memory a run needs."""

import dataclasses
import itertools
import math
from typing import Any

from border_hydra.buffers.replay import replay_bytes
from border_hydra.config.agents import SequenceConfig
from border_hydra.config.parts import MultiCriticConfig, NetworkConfig, parts_of
from border_hydra.config.run import RunConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.machine import available_bytes

_ATARI_CNN_PARAMETERS = 1_700_000
_MOST_MAP_FEATURES = 6_400
_COPIES = 5  # weights, gradients, Adam's two moments, and a target


def _network_floats(part: Any, spaces: Spaces, batch_size: int) -> int:
    """Estimate how many floats the networks in a config, and their update, take."""
    if isinstance(part, NetworkConfig):
        if part._target_:
            return 0  # unknown until it is built
        if part.kind == "atari_cnn":
            return _COPIES * _ATARI_CNN_PARAMETERS
        sizes = [math.prod(spaces.obs_shape), *part.units, spaces.action_dim]
        if spaces.images and part.kind in ("cnn", "auto"):
            sizes[0] = min(sizes[0], _MOST_MAP_FEATURES)
        if part.kind == "simba":  # each block widens fourfold, and narrows again
            sizes[2:-1] = [size for width in part.units for size in (4 * width, width)]
        return _COPIES * sum(a * b for a, b in itertools.pairwise(sizes)) + 2 * batch_size * sum(sizes)
    if not dataclasses.is_dataclass(part):
        return 0
    floats = sum(_network_floats(getattr(part, f.name), spaces, batch_size) for f in dataclasses.fields(part))
    if not isinstance(part, MultiCriticConfig):
        return floats
    # Like a cnn's layers, the model sees an image's features and not its pixels.
    model = _network_floats(NetworkConfig(kind="cnn", units=part.dynamics_units), spaces, batch_size)
    return floats * part.n_nets + (model if part.dynamics_units else 0)


def bytes_needed(config: RunConfig, spaces: Spaces) -> tuple[int, int]:
    """Return the bytes of one member's buffer, and an estimate for its networks and their update."""
    rows, trainer = config.agent.max_transitions(config), config.trainer
    if spaces.images and config.online and (trainer.max_opts or trainer.max_env_steps):
        # Frames take their memory as they come, and a short run never fills its buffer.
        rows = min(rows, trainer.warmup_period + config.planned_opts * trainer.opt_interval + 1)
    kept = dataclasses.replace(config.buffer, capacity=rows)
    buffer = replay_bytes(kept, spaces, config.env.n_rows) if config.online else 0
    if isinstance(config.agent, SequenceConfig):  # each row keeps the state of any memory
        network = parts_of(config.agent, NetworkConfig)[0]
        floats = network.memory_size * (2 if network.memory == "lstm" else 1) + spaces.action_dim
        buffer += 0 if network.memory == "none" else rows * (4 * floats + 8)
    return buffer, 4 * _network_floats(config.agent, spaces, config.agent.batch_size)


def check_fits(config: RunConfig, spaces: Spaces, members: int) -> None:
    """Raise `InputError` if this many members would not fit in the available memory."""
    buffer, networks = bytes_needed(config, spaces)
    total, available = members * (buffer + networks), available_bytes()
    if total <= available:
        return
    if buffer >= networks:
        cause, fix = f"buffer.capacity={config.buffer.capacity}", "Lower buffer.capacity"
    else:
        cause = "these networks and this batch size"
        fix = "Lower network.units, critic.n_nets, critic.dynamics_units or agent.batch_size"
    what = "A run" if members == 1 else f"A pack of {members} runs"
    raise InputError(
        f"{what} with {cause} needs {total / 1e9:,.1f} GB of memory, "
        f"and {available / 1e9:,.1f} GB is available. {fix}{', or n_seeds' if members > 1 else ''}."
    )
