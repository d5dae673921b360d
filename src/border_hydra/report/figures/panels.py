"""Drawing a panel for each of several metrics, with a curve for each group."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from border_hydra.console import printable
from border_hydra.report.curves import Curve
from border_hydra.report.figures.learning import plot_curve, score_limits, step_formatter
from border_hydra.report.figures.style import (
    COLOURS,
    DASHES,
    ROUND_STEPS,
    WIDTH,
    group_name,
    legend_height,
    wrap,
)
from border_hydra.report.groups import SeedGroup

_PREDICTED, _EARNED = "predicted_value", "discounted_return"
_LOG_RATIO = 100  # norms that span more than this get a log scale

Curves = dict[SeedGroup, dict[str, Curve]]  # by group and metric


def diagnostics_figure(curves: Curves, x_title: str, title: str) -> Figure:
    """Draw each diagnostic. The predicted value and the discounted return share a panel."""
    names = sorted({name for own in curves.values() for name in own})
    paired = _PREDICTED in names and _EARNED in names
    names = [name for name in names if not (paired and name == _EARNED)]
    figure, panels = _grid(curves, names, x_title, title)
    for name, axes in zip(names, panels, strict=True):
        if paired and name == _PREDICTED:
            axes.set_title(f"{_PREDICTED} (line) and\n{_EARNED} (circles)", loc="left", y=1, pad=3)
            for colour, own in zip(COLOURS, curves.values(), strict=False):
                if earned := own.get(_EARNED):
                    axes.plot(earned.x, earned.y, "o-", color=colour, ms=2.5, mfc="white", mew=0.6, lw=0.4)
        drawn = [own[name] for own in curves.values() if name in own]
        least, most = min(c.low.min() for c in drawn), max(c.high.max() for c in drawn)
        if "norm" in name and 0 < least < most / _LOG_RATIO:
            axes.set_yscale("log")
            axes.yaxis.set(major_locator=LogLocator(numticks=5), minor_locator=NullLocator())
            axes.yaxis.set_major_formatter("{x:g}")
    return figure


def variants_figure(curves: Curves, x_title: str, title: str) -> Figure:
    """Draw the return on each variant, all on one scale."""
    names = list({name: None for own in curves.values() for name in own})
    figure, panels = _grid(curves, names, x_title, title)
    limits = score_limits([curve for own in curves.values() for curve in own.values()])
    for axes in panels:
        axes.set_ylim(limits)
    panels[0].set_ylabel("IQM return")
    return figure


def _grid(curves: Curves, names: Sequence[str], x_title: str, title: str) -> tuple[Figure, list[Axes]]:
    """Draw a panel for each name. A group's place in `curves` sets its colour, even if it has none."""
    styles = zip(curves, COLOURS, DASHES, strict=False)
    looks: dict[SeedGroup, tuple[str, Any]] = {
        group: (colour, dash) for group, colour, dash in styles if curves[group]
    }
    labels = [group_name(group, 88, 2) for group in looks]
    columns = 2 if len(names) in (2, 4) else min(len(names), 3)
    rows, below = math.ceil(len(names) / columns), 0.1 + legend_height(labels)
    height = 0.45 + 1.65 * rows + below
    figure = Figure((WIDTH, height))
    # Placed by hand: a layout engine takes seconds over this many panels.
    grid = figure.add_gridspec(
        rows, columns, left=0.1, right=0.975, bottom=(below + 0.45) / height, top=1 - 0.55 / height
    )
    grid.update(wspace=0.33, hspace=0.5)
    reach = max(curve.x[-1] for own in curves.values() for curve in own.values())
    panels = []
    for i, name in enumerate(names):
        axes = figure.add_subplot(grid[i], xlim=(0, 1.03 * reach))
        for group, look in looks.items():
            if name in curves[group]:
                plot_curve(axes, curves[group][name], *look)
        axes.set_title(wrap(printable(name), 96 // columns, 2), loc="left", y=1, pad=3)
        axes.xaxis.set(major_locator=MaxNLocator(4, steps=ROUND_STEPS), major_formatter=step_formatter())
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=ROUND_STEPS))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.tick_params(labelsize=7, length=0)
        panels.append(axes)
    figure.suptitle(title, y=1 - 0.05 / height)
    figure.supxlabel(x_title, y=(below + 0.05) / height)
    lines = [Line2D([], [], color=colour, linestyle=dash, linewidth=1.3) for colour, dash in looks.values()]
    figure.legend(lines, labels, loc="lower center")
    return figure, panels
