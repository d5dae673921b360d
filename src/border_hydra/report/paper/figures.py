"""Drawing a paper's learning curves and performance profiles. A method has one colour in all of them."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from border_hydra.report.curves import Curve
from border_hydra.report.figures.learning import AXIS_TITLES, plot_curve, score_limits, step_formatter
from border_hydra.report.figures.style import COLOURS, DASHES, ROUND_STEPS, WIDTH, wrap
from border_hydra.report.groups import SeedGroup
from border_hydra.report.paper.comparison import Comparison
from border_hydra.report.statistics import profile

_THRESHOLDS = 200


def tasks_figure(comparison: Comparison) -> Figure:
    curves, titles = comparison.curves, comparison.ranking.titles
    columns = len(curves) if len(curves) <= 3 else 2 if len(curves) == 4 else 3 if len(curves) <= 9 else 4
    rows = math.ceil(len(curves) / columns)
    figure = _with_legend(comparison, comparison.shown, rows * min(2.6, 0.45 + 3.7 / columns))
    for place, (task, (axis, own)) in enumerate(curves.items()):
        axes = figure.add_subplot(rows, columns, place + 1, xlabel=AXIS_TITLES[axis])
        axes.set_title(wrap(titles[task], 80 // columns, 2), fontsize=9)
        drawn = {method: own[method] for method in comparison.shown if method in own}
        for method, curve in drawn.items():
            plot_curve(axes, curve, *_line_style(comparison.places[method]))
        if drawn:
            axes.set_ylim(score_limits(drawn.values()))
        axes.xaxis.set(major_formatter=step_formatter(), major_locator=MaxNLocator(5, steps=ROUND_STEPS))
        if place % columns == 0:
            axes.set_ylabel(f"IQM {comparison.raw_scale.title}")
    return figure


def profiles_figure(comparison: Comparison) -> Figure:
    """Draw the share of runs that score above each threshold (Agarwal et al. 2021)."""
    ranking = comparison.ranking
    methods = [method for method in comparison.shown if method.rank]
    scores = [method.scaled(ranking.scale) for method in methods]
    every = np.concatenate([own for tasks in scores for own in tasks])
    margin = 0.03 * (np.ptp(every) or abs(every[0]) or 1)
    thresholds = np.linspace(every.min() - margin, every.max() + margin, _THRESHOLDS)
    figure = _with_legend(comparison, methods, 2.4)
    axes = figure.subplots()
    for method, tasks in zip(methods, scores, strict=True):
        plot_curve(
            axes, Curve(thresholds, *profile(tasks, thresholds)), *_line_style(comparison.places[method])
        )
    axes.set(xlabel=f"{ranking.scale.title} τ", ylabel="share of runs above τ", ylim=(-0.02, 1.02))
    axes.set_title(wrap(ranking.tasks_title, 80, 2), fontsize=9)
    return figure


def _line_style(index: int) -> tuple[str, Any]:
    return COLOURS[index % len(COLOURS)], DASHES[(index + index // len(COLOURS)) % len(DASHES)]


def _with_legend(comparison: Comparison, methods: list[SeedGroup], height: float) -> Figure:
    names = [wrap(method.name, 88, 2) for method in methods]
    columns = max(1, min(len(names), 100 // (max(map(len, names)) + 11)))
    lines = math.ceil(len(names) / columns) + sum(name.count("\n") for name in names)
    figure = Figure((WIDTH, height + 0.1 + 0.17 * lines), layout="constrained")
    styles = [_line_style(comparison.places[method]) for method in methods]
    handles = [Line2D([], [], color=colour, linestyle=dash, linewidth=1.3) for colour, dash in styles]
    figure.legend(handles, names, loc="outside lower center", ncols=columns)
    return figure
