"""Drawing every figure of a ranking, as SVG and PDF."""

import io
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from border_hydra.console import printable
from border_hydra.report.curves import learning_curves
from border_hydra.report.diagnostics import diagnostic_curves
from border_hydra.report.figures.ancestry import ancestry_figure
from border_hydra.report.figures.learning import AXIS_TITLES, curves_figure
from border_hydra.report.figures.panels import diagnostics_figure, variants_figure
from border_hydra.report.figures.style import (
    COLOURS,
    ROUND_STEPS,
    STYLE,
    WIDTH,
    error_bars,
    group_name,
    iqms,
    wrap,
)
from border_hydra.report.figures.sweep import sweep_figure
from border_hydra.report.groups import Ranking, SeedGroup
from border_hydra.report.labels import show_key
from border_hydra.report.variants import variant_curves

MAX_GROUPS = 24
LEADERS = len(COLOURS)
MAX_KEYS = 8
MAX_TASKS = 8
MAX_WINNERS = 5

Kind = Literal["scores", "curves", "sweep", "variants", "diagnostics", "ancestry"]


@dataclass(frozen=True)
class Drawing:
    """A figure that has been rendered, in both formats."""

    kind: Kind
    name: str  # safe as a file name
    title: str
    svg: bytes
    pdf: bytes


@contextmanager
def styled() -> Iterator[None]:
    """Apply the report's Matplotlib style within the block."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the page uses the browser's fonts
        yield


def draw_ranking(ranking: Ranking) -> list[Drawing]:
    with styled():
        of_scores = _drawings(ranking) if ranking.ranked else ()
        return [*of_scores, *_by_metric(ranking), *_ancestries(ranking)]


def swept_keys(ranking: Ranking) -> list[str]:
    """List the keys that have several values among the ranked groups, those with the most values first."""
    values = defaultdict(set)
    for group in ranking.ranked:
        for key, value in group.settings.items():
            values[key].add(repr(value))
    return sorted((key for key in values if len(values[key]) > 1), key=lambda key: -len(values[key]))


def _drawings(ranking: Ranking) -> Iterator[Drawing]:
    top, score = ranking.ranked[:MAX_GROUPS], ranking.scale.title
    tasks, figure = wrap(ranking.tasks_title, 90, 1), _scores(top, score)
    figure.suptitle(tasks)
    yield render(figure, "scores", "scores", f"IQM of the {score}")
    # Where not every group can have a panel, the leaders share one.
    curved = top if len(ranking.ranked) <= MAX_GROUPS else top[:LEADERS]
    curves = {group: learning_curves(group, ranking.scale) for group in curved}
    for axis, title in AXIS_TITLES.items():
        if along := {group: own[axis] for group, own in curves.items() if axis in own}:
            figure = curves_figure(along, title, score, tasks, curved)
            yield render(figure, "curves", f"curves_{axis.rpartition('/')[2]}", title)
    for number, key in enumerate(swept_keys(ranking)[:MAX_KEYS], 1):
        name = "".join(c if c.isascii() and c.isalnum() else "_" for c in show_key(key))[:60]
        figure = sweep_figure(ranking.ranked, key, score)
        figure.suptitle(tasks)
        yield render(figure, "sweep", f"sweep{number}_{name}", show_key(key))


def _by_metric(ranking: Ranking) -> Iterator[Drawing]:
    """Draw the variants and the diagnostics. Their units are a task's own, so each task has its figures."""
    kinds: dict[Kind, Any] = {
        "variants": (ranking.ranked, variant_curves, variants_figure),
        "diagnostics": (ranking.groups, diagnostic_curves, diagnostics_figure),
    }
    for kind, (groups, curves_of, figure_of) in kinds.items():
        for number, task in enumerate(ranking.tasks[:MAX_TASKS], 1):
            curves = {group: curves_of(group, task) for group in groups[:LEADERS]}
            counts = {axis: sum(bool(own[axis]) for own in curves.values()) for axis in AXIS_TITLES}
            axes, name = [axis for axis in counts if counts[axis]], str(kind)
            if len(ranking.tasks) > 1:  # one axis for each task: the one with the most curves
                axes, name = sorted(axes, key=counts.__getitem__, reverse=True)[:1], f"{kind}{number}"
            for axis in axes:
                along, title = {group: own[axis] for group, own in curves.items()}, AXIS_TITLES[axis]
                figure = figure_of(along, title, wrap(ranking.titles[task], 90, 1))
                yield render(figure, kind, f"{name}_{axis.rpartition('/')[2]}", title)


def _ancestries(ranking: Ranking) -> Iterator[Drawing]:
    for number, (group, run) in enumerate(ranking.winners[:MAX_WINNERS], 1):
        figure = ancestry_figure(run, group_name(group, 90, 1))
        yield render(figure, "ancestry", f"ancestry{number}", printable(str(run.path)))


def render(figure: Figure, kind: Kind, name: str, title: str) -> Drawing:
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    figure.set_layout_engine(None)  # laying out is most of the cost, and once is enough
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Drawing(kind, name, title, svg.getvalue(), pdf.getvalue())


def _scores(groups: list[SeedGroup], score: str) -> Figure:
    names = [group_name(group, 64, 3) for group in groups]
    row_height = 0.09 + 0.13 * max(name.count("\n") + 1 for name in names)
    figure = Figure((WIDTH, 0.8 + row_height * len(groups)), layout="constrained")
    axes = figure.subplots()
    rows = np.arange(len(groups))
    axes.errorbar(iqms(groups), rows, xerr=error_bars(groups), fmt="o", color=COLOURS[0], capsize=2)
    axes.set_yticks(rows, names, fontsize=7)
    axes.set(ylim=(len(groups) - 0.5, -0.5), xlabel=f"IQM {score}")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=ROUND_STEPS))
    return figure
