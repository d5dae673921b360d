"""Making the table of tasks against methods, in LaTeX and in Markdown."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from border_hydra.readable import show_numbers
from border_hydra.report.paper.comparison import Comparison
from border_hydra.report.paper.latex import as_math, escaped
from border_hydra.report.statistics import iqm, iqm_interval

_MOST_COLUMNS = 5


class Cell(NamedTuple):
    value: str = ""  # none where the method did not run
    low: str = ""  # none for one seed
    high: str = ""
    best: bool = False


class Table(NamedTuple):
    corner: str
    columns: list[str]
    rows: list[tuple[str, Sequence[Cell]]]
    caption: str
    totals_last: bool


def tabulate(comparison: Comparison) -> Table:
    """Make a table with a row for each task, or for each method if they are too many for columns."""
    ranking, methods = comparison.ranking, comparison.shown
    rows = [
        (ranking.titles[task], _cells([_numbers(each.returns[task]) for each in methods], ranking.scale.sign))
        for task in ranking.tasks
    ]
    if totals := len(ranking.tasks) > 1 and comparison.shows_ranked:
        line = [[v for v in (m.iqm, m.ci_low, m.ci_high) if v is not None] for m in methods]
        rows.append((f"All tasks ({ranking.scale.title})", _cells(line, ranking.scale.sign)))
    names, caption = [method.name for method in methods], _caption(comparison, totals)
    if len(methods) <= max(_MOST_COLUMNS, len(rows)):
        return Table("Task", names, list(rows), caption, totals)
    turned = zip(names, zip(*(cells for _, cells in rows), strict=True), strict=True)
    return Table("Method", [title for title, _ in rows], list(turned), caption, False)


def describe_seeds(comparison: Comparison) -> str:
    counts = {len(runs) for method in comparison.shown for runs in method.counted.values()} - {0}
    fewest, most = min(counts), max(counts)
    if most == 1:
        return "one seed"
    return f"{most} seeds" if fewest == most else f"{fewest} to {most} seeds"


def describe_scale(comparison: Comparison) -> str:
    scale = comparison.ranking.scale
    ends = "worst run is 0 and its best" if scale.sign > 0 else "best run is 0 and its worst"
    return {
        "return": "",
        "normalized": " Normalised, each task's reference scores are 0 and 100.",
        "rescaled": f" Rescaled, each task's {ends} is 1.",
    }[scale.score]


def _caption(comparison: Comparison, totals: bool) -> str:
    methods = comparison.ranking.groups
    ended = all(run.status == "finished" or run.diverged for method in methods for run in method.runs)
    caption = (
        f"{'Final' if ended else 'Latest'} {comparison.raw_scale.title}: the interquartile mean over "
        f"{describe_seeds(comparison)}, with its 95% interval. The best is in bold."
    )
    caption += describe_scale(comparison) if totals else ""
    if diverged := [f"{method.n_diverged} of {method.name}" for method in methods if method.n_diverged]:
        caption += f" Runs that diverged count as the worst on their task: {', '.join(diverged)}."
    if len(comparison.shown) < len(methods):
        caption += f" These are the first {len(comparison.shown)} of {len(methods)} methods."
    return caption


def _numbers(scores: np.ndarray) -> list[float]:
    """Return the IQM and its interval's ends. One score gives just itself, and none an empty list."""
    return [float(iqm(scores)), *iqm_interval([scores])] if len(scores) > 1 else scores.tolist()


def _cells(line: Sequence[Sequence[float]], sign: int) -> list[Cell]:
    """Format one task's cells, and mark as best every value that reads the same as the best."""
    values = [numbers[0] for numbers in line if numbers]
    largest, best = max(map(abs, values), default=0), max(values, key=lambda value: sign * value, default=0)
    shown = [show_numbers(numbers, decimals=0, beside=largest) for numbers in line]
    bold = {texts[0] for numbers, texts in zip(line, shown, strict=True) if numbers and numbers[0] == best}
    cells = [[*texts, "", "", ""][:3] for texts in shown]
    return [Cell(value, low, high, value in bold) for value, low, high in cells]


def as_latex(table: Table, label: str) -> str:
    """Format the table as LaTeX that needs the packages booktabs and graphicx."""

    def cell(own: Cell) -> str:
        value, low, high = map(as_math, (own.value, own.low, own.high))
        value = rf"$\mathbf{{{value}}}$" if own.best else f"${value}$" if value else "--"
        return rf"{value} {{\scriptsize $[{low}, {high}]$}}" if low else value

    rows = [" & ".join([escaped(name), *map(cell, cells)]) + r" \\" for name, cells in table.rows]
    if table.totals_last:
        rows.insert(-1, r"\midrule")
    lines = [
        r"\begin{table}[tbp]",
        r"\centering",
        rf"\caption{{{escaped(table.caption)}}}",
        rf"\label{{{label}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'c' * len(table.columns)}}}",
        r"\toprule",
        " & ".join(map(escaped, [table.corner, *table.columns])) + r" \\",
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def as_markdown(table: Table) -> str:
    def text(name: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|$~&])", r"\\\1", name)

    def cell(own: Cell) -> str:
        value = f"**{own.value}**" if own.best else own.value or "-"
        return f"{value} [{own.low}, {own.high}]" if own.low else value

    rows = [[table.corner, *map(text, table.columns)], ["---", *["---:"] * len(table.columns)]]
    rows += [[text(name), *map(cell, cells)] for name, cells in table.rows]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{text(table.caption)}\n"
