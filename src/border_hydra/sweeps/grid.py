"""Expands a multirun's overrides into the overrides of each job."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, RangeSweep

from border_hydra.config.compose.raw import translated_errors
from border_hydra.errors import InputError

MAX_JOBS = 10_000


def parse_sweep(params: Mapping[Any, Any], arguments: Sequence[str], loader: ConfigLoader) -> list[Override]:
    """Parse `hydra.sweeper.params` and the command line. Where both give a key, the command line wins."""
    texts = [*(f"{key}={value}" for key, value in params.items() if value is not None), *arguments]
    with translated_errors(texts):
        parsed = OverridesParser.create(config_loader=loader).parse_overrides(texts)
    return list({override.get_key_element(): override for override in parsed}.values())


def grid(overrides: Sequence[Override]) -> list[list[str]]:
    """Return each job's overrides, in the order of Hydra's basic sweeper."""
    axes = [_axis(override) for override in overrides]
    if (count := math.prod(map(len, axes))) > MAX_JOBS:
        swept = " ".join(str(o.input_line) for o in overrides if o.is_sweep_override())
        raise _too_many(swept, f"{count:,} jobs")
    return [list(job) for job in itertools.product(*axes)]


def sweep_values(override: Override) -> list[str]:
    """Return the values of a swept override as text, refusing a sweep that is empty or too long."""
    sweep, line = override.value(), str(override.input_line)
    if isinstance(sweep, RangeSweep) and sweep.step:  # measured first, since it may be too long to list
        assert sweep.start is not None and sweep.stop is not None
        if (count := (sweep.stop - sweep.start) / sweep.step) > MAX_JOBS:
            raise _too_many(line, f"{count:,.0f} values")
    elif isinstance(sweep, RangeSweep):
        raise InputError(f"{line} has a step of 0, so it never ends. Give it another.")
    values = list(override.sweep_string_iterator())
    if not values:
        raise InputError(f"{line} has no values, so the sweep has no jobs. Give it some.")
    return values


def _axis(override: Override) -> list[str]:
    if override.is_interval_sweep():
        raise InputError(
            f"{override.input_line} is an interval, and a grid needs single values. "
            "List them, or search it with hydra/sweeper=optuna."
        )
    if not override.is_sweep_override():
        return [str(override.input_line)]
    return [f"{override.get_key_element()}={value}" for value in sweep_values(override)]


def _too_many(overrides: str, amount: str) -> InputError:
    return InputError(
        f"{overrides} gives {amount}, and a sweep has at most {MAX_JOBS:,} jobs. Give fewer values, "
        "train seeds as a pack with n_seeds, or search with hydra/sweeper=optuna."
    )
