"""Drawing learning curves with their confidence bands."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FixedLocator, FuncFormatter, MaxNLocator

from border_hydra.readable import show_number
from border_hydra.report.curves import Curve
from border_hydra.report.figures.style import (
    COLOURS,
    DASHES,
    GREY,
    ROUND_STEPS,
    STYLE,
    WIDTH,
    group_name,
    legend_height,
)
from border_hydra.report.groups import SeedGroup

AXIS_TITLES = {"env_steps": "environment steps", "opt_steps": "opts", "time/wall_s": "seconds"}


def curves_figure(
    curves: dict[SeedGroup, Curve], x_title: str, score: str, tasks: str, groups: list[SeedGroup]
) -> Figure:
    """Draw the curves. A group's place in `groups` sets its colour, so that it is the same in each figure."""
    if missing := [f"#{group.rank}" for group in groups if group not in curves]:
        x_title += f" (no curve for {', '.join(missing)})"
    if len(groups) > len(COLOURS):
        return _panels(curves, x_title, score, tasks)
    return _overlaid(curves, x_title, score, tasks, [groups.index(group) for group in curves])


def _overlaid(
    curves: dict[SeedGroup, Curve], x_title: str, score: str, tasks: str, styles: list[int]
) -> Figure:
    names = [group_name(group, 88, 2) for group in curves]
    figure = Figure((WIDTH, 2.8 + legend_height(names)), layout="constrained")
    axes = figure.subplots()
    lines = [
        plot_curve(axes, curve, COLOURS[i], DASHES[i])
        for i, curve in zip(styles, curves.values(), strict=True)
    ]
    axes.set(xlabel=x_title, ylabel=f"IQM {score}", ylim=score_limits(curves.values()))
    figure.suptitle(tasks)
    axes.xaxis.set_major_formatter(step_formatter())
    figure.legend(lines, names, loc="outside lower center")
    return figure


def _panels(curves: dict[SeedGroup, Curve], x_title: str, score: str, tasks: str) -> Figure:
    """Draw a panel for each curve, with the leader's behind it, when there are more curves than colours."""
    names = [group_name(group, 25, 4) for group in curves]
    title_height = 0.12 + 0.115 * max(name.count("\n") + 1 for name in names)
    columns, rows = 4, math.ceil(len(curves) / 4)
    height = 0.7 + rows * (0.85 + title_height)
    figure = Figure((WIDTH, height))
    (leader, reference), *_ = curves.items()
    x_limits = _limits([curve.x for curve in curves.values()])
    y_limits = score_limits(curves.values())
    x_ticks, y_ticks = _round_values(*x_limits), _round_values(*y_limits)
    y_labels = _tick_labels(y_ticks, *y_limits)
    # Placed by hand: a layout engine takes seconds over this many panels.
    left = max([0.1, *(0.04 + 0.0095 * len(label) for label in y_labels)])
    grid = figure.add_gridspec(
        rows, columns, left=left, right=0.975, bottom=0.45 / height, top=1 - (0.25 + title_height) / height
    )
    grid.update(wspace=0.14, hspace=title_height / 0.85)
    # One collection of lines stands in for the grid, because ticks are the slowest thing to draw.
    rules = [[(x, y) for y in y_limits] for x in x_ticks] + [[(x, y) for x in x_limits] for y in y_ticks]
    for i, (curve, name) in enumerate(zip(curves.values(), names, strict=True)):
        axes = figure.add_subplot(grid[i], xlim=x_limits, ylim=y_limits)
        axes.add_collection(LineCollection(rules, colors=STYLE["grid.color"], linewidths=0.8, zorder=0))
        axes.plot(reference.x, reference.y, color=GREY, linestyle="--", linewidth=0.8)
        plot_curve(axes, curve, COLOURS[0], "-")
        axes.set_title(name, loc="left", y=1, pad=3)
        axes.xaxis.set(visible=i + columns >= len(curves), major_formatter=step_formatter())
        axes.yaxis.set(visible=i % columns == 0, major_formatter=FuncFormatter(lambda _, n: y_labels[n]))
        for axis, ticks in ((axes.xaxis, x_ticks), (axes.yaxis, y_ticks)):
            if axis.get_visible():
                axis.set_major_locator(FixedLocator(ticks))
                axis.set_tick_params(labelsize=7, length=0, gridOn=False)
    figure.suptitle(tasks, y=1 - 0.05 / height)
    figure.supxlabel(f"{x_title} (dashed: #{leader.rank})", y=0.06 / height)
    figure.supylabel(f"IQM {score}", x=0.005)
    return figure


def plot_curve(axes: Axes, curve: Curve, colour: str, dash: Any) -> Any:
    if len(curve.x) == 1:  # a lone evaluation makes no line
        axes.vlines(curve.x, curve.low, curve.high, color=colour, alpha=0.4)
    axes.fill_between(curve.x, curve.low, curve.high, color=colour, alpha=0.18, linewidth=0)
    marker = "o" if len(curve.x) == 1 else ""
    return axes.plot(curve.x, curve.y, color=colour, linestyle=dash, linewidth=1.3, marker=marker)[0]


def score_limits(curves: Collection[Curve]) -> tuple[float, float]:
    """Frame the curves and their final intervals. Earlier bands get as much room as the curves on each side.

    With few seeds, the band of one early evaluation may be so wide that it would flatten every curve.
    """
    middles = np.concatenate([curve.y for curve in curves])
    bands = [bound for curve in curves for bound in (curve.low, curve.high)]
    height = np.ptp(middles) or np.inf  # flat curves have only their bands to show
    room = middles.min() - height, middles.max() + height
    return _limits([*(band.clip(*room) for band in bands), *(band[-1:] for band in bands)])


def _round_values(low: float, high: float) -> list[float]:
    ticks = MaxNLocator(3, steps=ROUND_STEPS).tick_values(low, high)
    return [value for value in ticks if low <= value <= high]


def _tick_labels(ticks: list[float], low: float, high: float) -> list[str]:
    """Format each tick in full, dropping only the rounding error far below the axis's range."""
    places = 3 - math.floor(math.log10(high - low))
    return [show_number(round(float(tick), places), 15, 0, max(-low, high)) for tick in ticks]


def _limits(arrays: list[np.ndarray]) -> tuple[float, float]:
    low, high = min(array.min() for array in arrays), max(array.max() for array in arrays)
    margin = 0.05 * ((high - low) or abs(high) or 1)
    return low - margin, high + margin


def step_formatter() -> FuncFormatter:
    thousands = EngFormatter(sep="")
    return FuncFormatter(lambda x, _: thousands.format_data(x) if x >= 1000 else f"{x:g}")
