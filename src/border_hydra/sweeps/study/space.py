"""Turns a search space in Hydra's override grammar into Optuna's distributions."""

from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from border_hydra.errors import InputError
from border_hydra.sweeps.grid import sweep_values


def distribution(override: Override) -> BaseDistribution:
    """Return the distribution that a swept override describes.

    `interval` is continuous, or whole under `int()`. `range` is a grid, and anything else is a choice.
    """
    value = override.value()
    try:
        if isinstance(value, IntervalSweep):
            assert value.start is not None and value.end is not None  # the grammar needs both
            log = "log" in value.tags
            if isinstance(value.start, int) and isinstance(value.end, int):
                return IntDistribution(value.start, value.end, log=log)
            return FloatDistribution(value.start, value.end, log=log)
        if isinstance(value, RangeSweep) and isinstance(value.step, int) and isinstance(value.start, int):
            values = range(value.start, int(value.stop or 0), value.step)
            if values:
                return IntDistribution(
                    min(values[0], values[-1]), max(values[0], values[-1]), step=abs(value.step)
                )
        return CategoricalDistribution(sweep_values(override))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{override.input_line} cannot be searched: {error} Correct its bounds.") from error


def extremes(space: BaseDistribution) -> list[Any]:
    """Return both ends of a range, or all the choices."""
    if isinstance(space, FloatDistribution | IntDistribution):
        return [space.low, space.high]
    assert isinstance(space, CategoricalDistribution)
    return list(space.choices)


def start_value(space: BaseDistribution, key: str, value: Any) -> Any:
    """Convert a value from `hydra.sweeper.start` to the distribution's type, refusing one outside it."""
    if isinstance(space, CategoricalDistribution):
        text = "null" if value is None else str(value).replace(" ", "").lower()
        found = [choice for choice in space.choices if _same(str(choice).lower(), text)]
        if found:
            return found[0]
    elif isinstance(space, FloatDistribution | IntDistribution) and isinstance(value, int | float):
        on_grid = space.step is None or (value - space.low) % space.step == 0
        if space.low <= value <= space.high and on_grid:
            return space.to_external_repr(float(value))
    raise InputError(
        f"hydra.sweeper.start has {key}={value}, which is outside {extremes(space)}. Widen the search."
    )


def _same(one: str, other: str) -> bool:
    try:
        return float(one) == float(other)
    except ValueError:
        return one == other
