"""The figures of a ranking, at the width of a paper's text."""

import io
import math
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from border_hydra.report.curves import Curve, learning_curves
from border_hydra.report.groups import Group, Ranking
from border_hydra.report.labels import show_key, show_settings, show_value

MAX_GROUPS = 24
MAX_KEYS = 8
WIDTH = 6.75  # inches
AXIS_TITLES = {"env_steps": "environment steps", "opt_steps": "opts", "time/wall_s": "seconds"}
# Okabe and Ito's colours, which stay apart under colour blindness. Dashes and markers do the same in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000")
DASHES = ("-", "--", "-.", ":", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 2)))
MARKERS = "osD^vP"
GREY = "#777777"
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 7,
    "figure.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.handlelength": 3,
    "lines.markersize": 4,
    "text.parse_math": False,  # a $ in a config is a dollar sign
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
}


@dataclass(frozen=True)
class Drawing:
    kind: Literal["scores", "curves", "sweep"]
    name: str  # safe as a file name
    title: str
    svg: bytes
    pdf: bytes


def draw_ranking(ranking: Ranking) -> list[Drawing]:
    if not ranking.ranked:
        return []
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the page uses the browser's fonts
        return list(_drawings(ranking))


def swept_keys(ranking: Ranking) -> list[str]:
    """The keys with several values among the ranked groups, those with the most values first."""
    values = defaultdict(set)
    for group in ranking.ranked:
        for key, value in group.settings.items():
            values[key].add(repr(value))
    return sorted((key for key in values if len(values[key]) > 1), key=lambda key: -len(values[key]))


def _drawings(ranking: Ranking) -> Iterator[Drawing]:
    top, score = ranking.ranked[:MAX_GROUPS], ranking.scale.title
    yield _render(_scores(top, score), "scores", "scores", f"IQM of the {score}")
    curves = {group: learning_curves(group, ranking.scale) for group in top}
    for axis, title in AXIS_TITLES.items():
        if along := {group: own[axis] for group, own in curves.items() if axis in own}:
            draw = _overlaid_curves if len(along) <= len(COLOURS) else _curve_panels
            yield _render(draw(along, title, score), "curves", f"curves_{axis.rpartition('/')[2]}", title)
    for number, key in enumerate(swept_keys(ranking)[:MAX_KEYS], 1):
        name = "".join(c if c.isascii() and c.isalnum() else "_" for c in show_key(key))[:60]
        yield _render(_sweep(ranking.ranked, key, score), "sweep", f"sweep{number}_{name}", show_key(key))


def _render(figure: Figure, kind: Literal["scores", "curves", "sweep"], name: str, title: str) -> Drawing:
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    figure.set_layout_engine("none")  # laying out is most of the cost, and once is enough
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Drawing(kind, name, title, svg.getvalue(), pdf.getvalue())


def _scores(groups: list[Group], score: str) -> Figure:
    names = [_name(group, 56, 3) for group in groups]
    row_height = 0.09 + 0.13 * max(name.count("\n") + 1 for name in names)
    figure = Figure((WIDTH, 0.6 + row_height * len(groups)), layout="constrained")
    axes = figure.subplots()
    rows = np.arange(len(groups))
    axes.errorbar(_iqms(groups), rows, xerr=_errors(groups), fmt="o", color=COLOURS[0], capsize=2)
    axes.set_yticks(rows, names)
    axes.set(ylim=(len(groups) - 0.5, -0.5), xlabel=f"IQM {score}")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    return figure


def _overlaid_curves(curves: dict[Group, Curve], x_title: str, score: str) -> Figure:
    names = [_name(group, 110, 2) for group in curves]
    figure = Figure((WIDTH, 2.8 + _legend_height(names)), layout="constrained")
    axes = figure.subplots()
    lines = [_plot(axes, curve, COLOURS[i], DASHES[i]) for i, curve in enumerate(curves.values())]
    axes.set(xlabel=x_title, ylabel=f"IQM {score}")
    axes.xaxis.set_major_formatter(_step_formatter())
    figure.legend(lines, names, loc="outside lower center")
    return figure


def _curve_panels(curves: dict[Group, Curve], x_title: str, score: str) -> Figure:
    """More curves than colours: one panel each, with the first group's curve behind it for comparison."""
    names = [_name(group, 25, 4) for group in curves]
    title_height = 0.12 + 0.115 * max(name.count("\n") + 1 for name in names)
    columns, rows = 4, math.ceil(len(curves) / 4)
    height = 0.45 + rows * (0.85 + title_height)
    figure = Figure((WIDTH, height))
    # Placed by hand: a layout engine takes seconds over this many panels.
    grid = figure.add_gridspec(
        rows, columns, left=0.1, right=0.975, bottom=0.45 / height, top=1 - title_height / height
    )
    grid.update(wspace=0.14, hspace=title_height / 0.85)
    (leader, reference), *_ = curves.items()
    x_limits = _limits([curve.x for curve in curves.values()])
    y_limits = _limits([y for curve in curves.values() for y in (curve.low, curve.y, curve.high)])
    for i, (curve, name) in enumerate(zip(curves.values(), names, strict=True)):
        axes = figure.add_subplot(grid[i], xlim=x_limits, ylim=y_limits)
        axes.plot(reference.x, reference.y, color=GREY, linestyle="--", linewidth=0.8)
        _plot(axes, curve, COLOURS[0], "-")
        axes.set_title(name, loc="left", y=1, pad=3)
        axes.xaxis.set(major_locator=MaxNLocator(3), major_formatter=_step_formatter())
        axes.yaxis.set(major_locator=MaxNLocator(3), major_formatter=FuncFormatter(_short_number))
        axes.tick_params(labelsize=7, length=0, labelleft=i % columns == 0, labelbottom=False)
        if i + columns >= len(curves):
            axes.tick_params(labelbottom=True)
    figure.supxlabel(f"{x_title} (dashed: #{leader.rank})", y=0.06 / height)
    figure.supylabel(f"IQM {score}", x=0.005)
    return figure


def _sweep(groups: list[Group], key: str, score: str) -> Figure:
    """Score against one key. A line joins groups that differ in nothing else."""
    groups = [group for group in groups if key in group.settings]
    series: dict[str, list[Group]] = defaultdict(list)
    for group in groups:
        series[show_settings({k: v for k, v in group.settings.items() if k != key})].append(group)
    coloured = len(series) <= len(COLOURS)
    names = [_wrap(name, 110, 2) for name in series] if coloured and len(series) > 1 else []
    figure = Figure((WIDTH, 2.4 + _legend_height(names)), layout="constrained")
    axes = figure.subplots()
    places, numeric = _place_values(axes, [group.settings[key] for group in groups])
    axes.set(xlabel=_wrap(show_key(key), 90, 2), ylabel=f"IQM {score}")

    def place(group: Group) -> float:
        return places[repr(group.settings[key])]

    if coloured:
        handles = []
        for i, members in enumerate(series.values()):
            members.sort(key=place)
            shift = 0 if numeric else 0.04 * (i - (len(series) - 1) / 2)
            x = [place(group) + shift for group in members]
            look: dict[str, Any] = {"color": COLOURS[i], "linestyle": DASHES[i], "marker": MARKERS[i]}
            handles += axes.plot(x, _iqms(members), linewidth=1.2, **look)
            axes.errorbar(
                x, _iqms(members), _errors(members), fmt="none", color=COLOURS[i], capsize=2, lw=0.8
            )
        if names:
            figure.legend(handles, names, loc="outside lower center")
        return figure
    for members in series.values():
        if len(members) > 1:
            members.sort(key=place)
            axes.plot([place(group) for group in members], _iqms(members), color="#bbbbbb", linewidth=0.7)
    axes.plot([place(group) for group in groups], _iqms(groups), "o", color=COLOURS[0], alpha=0.7)
    best = groups[0]
    [star] = axes.plot([place(best)], _iqms([best]), "*", color=COLOURS[1], markersize=11)
    figure.legend([star], [_name(best, 110, 1)], loc="outside lower center")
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
        axes.xaxis.set_major_formatter(FuncFormatter(_short_number))
        return {repr(value): value for value in distinct}, True
    distinct.sort(key=lambda value: (len(show_value(value)), show_value(value)))
    shown = list(range(0, len(distinct), math.ceil(len(distinct) / 12)))
    axes.set_xticks(shown, [_wrap(show_value(distinct[i]), 84 // len(shown), 4) for i in shown])
    axes.set_xlim(-0.5, len(distinct) - 0.5)
    return {repr(value): i for i, value in enumerate(distinct)}, False


def _plot(axes: Axes, curve: Curve, colour: str, dash: Any) -> Any:
    if len(curve.x) == 1:  # a lone evaluation makes no line
        axes.vlines(curve.x, curve.low, curve.high, color=colour, alpha=0.4)
    axes.fill_between(curve.x, curve.low, curve.high, color=colour, alpha=0.18, linewidth=0)
    marker = "o" if len(curve.x) == 1 else ""
    return axes.plot(curve.x, curve.y, color=colour, linestyle=dash, linewidth=1.3, marker=marker)[0]


def _iqms(groups: list[Group]) -> np.ndarray:
    return np.array([group.iqm for group in groups], float)


def _errors(groups: list[Group]) -> np.ndarray:
    """(2, groups): the distances to each interval's ends, NaN without an interval."""
    ends = np.array([[group.ci_low, group.ci_high] for group in groups], float).T
    return np.maximum((ends - _iqms(groups)) * [[-1], [1]], 0)


def _limits(arrays: list[np.ndarray]) -> tuple[float, float]:
    low, high = min(array.min() for array in arrays), max(array.max() for array in arrays)
    margin = 0.05 * ((high - low) or abs(high) or 1)
    return low - margin, high + margin


def _step_formatter() -> FuncFormatter:
    thousands = EngFormatter(sep="")
    return FuncFormatter(lambda x, _: thousands.format_data(x) if x >= 1000 else f"{x:g}")


def _short_number(value: float, _: int | None) -> str:
    return f"{value:g}"


def _legend_height(names: list[str]) -> float:
    return sum(0.06 + 0.12 * (name.count("\n") + 1) for name in names)


def _name(group: Group, width: int, lines: int) -> str:
    return _wrap(f"#{group.rank} {group.label}", width, lines)


def _wrap(text: str, width: int, lines: int) -> str:
    wrapped = textwrap.wrap(text, width, break_on_hyphens=False)
    return "\n".join(wrapped[:lines]) + ("…" if len(wrapped) > lines else "")
