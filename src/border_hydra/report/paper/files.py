"""Making the files of a report's paper/ folder: tables, figures and a LaTeX document that has them all."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from border_hydra.report.figures.draw import Drawing, render, styled
from border_hydra.report.groups import Report
from border_hydra.report.paper import figures
from border_hydra.report.paper.comparison import Comparison, compare
from border_hydra.report.paper.latex import escaped
from border_hydra.report.paper.table import (
    Table,
    as_latex,
    as_markdown,
    describe_scale,
    describe_seeds,
    tabulate,
)
from border_hydra.report.tables import csv_text

_OPENING = r"""\documentclass{article}
\usepackage[margin=0.875in]{geometry}
\usepackage{booktabs}
\usepackage{graphicx}
\begin{document}
"""


class PaperPart(NamedTuple):
    """The table and figures of one comparison."""

    comparison: Comparison
    table: Table
    drawings: list[Drawing]  # each with its caption for a title


def paper_parts(report: Report, order: Sequence[str] = ()) -> list[PaperPart]:
    with styled():
        return [PaperPart(each, tabulate(each), list(_drawings(each))) for each in compare(report, order)]


def paper_files(parts: list[PaperPart]) -> dict[str, bytes]:
    """Return the contents of each file of paper/, by name."""
    texts, body = {}, ""
    images: dict[str, bytes] = {}
    for number, (comparison, table, drawings) in enumerate(parts, 1):
        suffix = str(number) if number > 1 else ""
        texts[f"table{suffix}.tex"] = as_latex(table, f"tab:scores{suffix}")
        texts[f"table{suffix}.md"] = as_markdown(table)
        texts[f"curves{suffix}.csv"] = _curves_csv(comparison)
        body += f"\\input{{table{suffix}}}\n"
        for drawing in drawings:
            name = drawing.name + suffix
            images |= {f"{name}.pdf": drawing.pdf, f"{name}.svg": drawing.svg}
            body += (
                "\\begin{figure}[tbp]\n\\centering\n"
                f"\\includegraphics[width=\\linewidth,height=0.85\\textheight,keepaspectratio]{{{name}}}\n"
                f"\\caption{{{escaped(drawing.title)}}}\n\\label{{fig:{name}}}\n\\end{{figure}}\n"
            )
    if parts:
        texts["paper.tex"] = f"{_OPENING}{body}\\end{{document}}\n"
    return {name: text.encode() for name, text in texts.items()} | images


def _drawings(comparison: Comparison) -> Iterator[Drawing]:
    seeds, bands = describe_seeds(comparison), "with a 95% interval at each point"
    caption = f"Learning curves: the interquartile mean over {seeds}, {bands}."
    yield render(figures.tasks_figure(comparison), "curves", "curves", caption)
    if comparison.shows_ranked:
        caption = f"Performance profiles over {seeds} on each task, {bands}.{describe_scale(comparison)}"
        yield render(figures.profiles_figure(comparison), "scores", "profiles", caption)


def _curves_csv(comparison: Comparison) -> str:
    rows = (
        [method.name, comparison.ranking.titles[task], len(method.counted[task]), axis, *map(float, point)]
        for task, (axis, curves) in comparison.curves.items()
        for method, curve in curves.items()
        for point in zip(curve.x, curve.y, curve.low, curve.high, strict=True)
    )
    return csv_text(["name", "task", "seeds", "axis", "x", "iqm", "ci_low", "ci_high"], rows)
