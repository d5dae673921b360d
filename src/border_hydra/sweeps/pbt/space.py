"""Turns sweeps in Hydra's override grammar into the keys that a population tunes."""

import math
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.types import IntervalSweep, Override

from border_hydra.config.population import Tuned
from border_hydra.errors import InputError
from border_hydra.sweeps.grid import parse_sweep, sweep_values


class CannotVaryError(InputError):
    """Refuses a key in which the members of a pack cannot differ."""

    def __init__(self, key: str) -> None:
        super().__init__(
            f"{key} cannot vary within a pack, so hydra/sweeper=pbt cannot tune it: only the real-valued "
            "settings of the agent and its optimizers can. Give it one value, or search it with "
            "hydra/sweeper=optuna."
        )


def parse_tuned(override: Override) -> Tuned:
    """Return the real numbers that an override allows its key."""
    key, sweep = override.key_or_group, override.value()
    if isinstance(sweep, IntervalSweep):
        assert sweep.start is not None and sweep.end is not None  # the grammar needs both
        if isinstance(sweep.start, int):
            raise CannotVaryError(key)
        log = "log" in sweep.tags
        if not (0 if log else -math.inf) < sweep.start < sweep.end < math.inf:
            raise InputError(
                f"{override.input_line} cannot be searched. Give it finite bounds, the lower one first, "
                "and above 0 on a log scale."
            )
        return Tuned(key, (sweep.start, sweep.end), interval=True, log=log)
    try:
        texts = sweep_values(override) if override.is_sweep_override() else [str(sweep)]
        return Tuned(key, tuple(sorted(set(map(float, texts)))))
    except InputError:
        raise
    except ValueError:
        raise CannotVaryError(key) from None


def parse_start(start: dict[str, Any], space: list[Tuned], loader: ConfigLoader) -> list[Tuned]:
    """Parse `hydra.sweeper.start`, whose values must lie within the space."""
    by_key = {tuned.key: tuned for tuned in space}
    if unsearched := sorted(start.keys() - by_key.keys()):
        raise InputError(f"hydra.sweeper.start has {unsearched[0]}, but only {', '.join(by_key)} are tuned.")
    parts = [parse_tuned(override) for override in parse_sweep(start, [], loader)]
    for part in parts:
        whole = by_key[part.key]
        if whole.interval:
            inside = whole.values[0] <= part.values[0] and part.values[-1] <= whole.values[-1]
        else:
            inside = not part.interval and set(part.values) <= set(whole.values)
        if not inside:
            raise InputError(
                f"hydra.sweeper.start has {part.key}={start[part.key]}, which is outside "
                f"{list(whole.values)}. Widen the search."
            )
    return parts
