"""Drawing the score against the value of a swept key."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from border_hydra.report.figures.style import (
    COLOURS,
    DASHES,
    MARKERS,
    WIDTH,
    error_bars,
    group_name,
    iqms,
    legend_height,
    wrap,
)
from border_hydra.report.groups import SeedGroup
from border_hydra.report.labels import short_label, show_key, show_settings, show_value


def sweep_figure(groups: list[SeedGroup], key: str, score: str) -> Figure:
    """Draw the score against one key. A line joins groups that differ in nothing else."""
    groups = [group for group in groups if key in group.settings]
    series: dict[str, list[SeedGroup]] = defaultdict(list)
    for group in groups:
        series[show_settings({k: v for k, v in group.settings.items() if k != key})].append(group)
    coloured = len(series) <= len(COLOURS)
    others = [{k: v for k, v in members[0].settings.items() if k != key} for members in series.values()]
    has_legend = coloured and len(series) > 1
    names = [wrap(short_label(settings), 88, 2) for settings in others] if has_legend else []
    figure = Figure((WIDTH, 2.4 + legend_height(names)), layout="constrained")
    axes = figure.subplots()
    places, numeric = _place_values(axes, [group.settings[key] for group in groups])
    axes.set(xlabel=wrap(show_key(key), 90, 2), ylabel=f"IQM {score}")

    def place(group: SeedGroup) -> float:
        return places[repr(group.settings[key])]

    if coloured:
        handles = []
        for i, members in enumerate(series.values()):
            members.sort(key=place)
            shift = 0 if numeric else 0.04 * (i - (len(series) - 1) / 2)
            x = [place(group) + shift for group in members]
            look: dict[str, Any] = {"color": COLOURS[i], "linestyle": DASHES[i], "marker": MARKERS[i]}
            handles += axes.plot(x, iqms(members), linewidth=1.2, **look)
            axes.errorbar(
                x, iqms(members), error_bars(members), fmt="none", color=COLOURS[i], capsize=2, lw=0.8
            )
        if names:
            figure.legend(handles, names, loc="outside lower center")
        return figure
    for members in series.values():
        if len(members) > 1:
            members.sort(key=place)
            axes.plot([place(group) for group in members], iqms(members), color="#bbbbbb", linewidth=0.7)
    axes.plot([place(group) for group in groups], iqms(groups), "o", color=COLOURS[0], alpha=0.7)
    best = groups[0]
    [star] = axes.plot([place(best)], iqms([best]), "*", color=COLOURS[1], markersize=11)
    figure.legend([star], [group_name(best, 88, 1)], loc="outside lower center")
    return figure


def _place_values(axes: Axes, values: list[Any]) -> tuple[dict[str, float], bool]:
    """Set up the x-axis, and give each value's place on it (by repr) and whether it is a number line."""
    distinct = list({repr(value): value for value in values}.values())
    if all(type(value) in (int, float) for value in distinct):
        low, high = min(distinct), max(distinct)
        logarithmic = low > 0 and high >= 8 * low
        if logarithmic:
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
        along = np.sort(np.log(np.array(distinct, float)) if logarithmic else np.array(distinct, float))
        if np.diff(along).min() > 0.1 * (along[-1] - along[0]):  # room for a label at each value
            axes.set_xticks(distinct)
        elif logarithmic and high < 100 * low:
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        return {repr(value): value for value in distinct}, True
    distinct.sort(key=lambda value: (len(show_value(value)), show_value(value)))
    shown = list(range(0, len(distinct), math.ceil(len(distinct) / 12)))
    axes.set_xticks(shown, [wrap(show_value(distinct[i]), 84 // len(shown), 4) for i in shown])
    axes.set_xlim(-0.5, len(distinct) - 0.5)
    return {repr(value): i for i, value in enumerate(distinct)}, False
