"""Writing a report's page, tables and figures into a folder."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from border_hydra.errors import InputError
from border_hydra.report.figures.draw import draw_ranking
from border_hydra.report.groups import Report
from border_hydra.report.page import render_page
from border_hydra.report.paper.files import MARK, paper_files, paper_parts
from border_hydra.report.tables import csv_files
from border_hydra.runs.atomic import write_atomic

PAGE = "report.html"


def write_report(report: Report, out: Path, order: Sequence[str] = ()) -> Path:
    """Returns the page's path. `order` is that of the methods in paper/."""
    drawings = [draw_ranking(ranking) for ranking in report.rankings]
    contents = {name: text.encode() for name, text in csv_files(report).items()}
    for number, own in enumerate(drawings, 1):
        prefix = f"figures/ranking{number}_" if len(drawings) > 1 else "figures/"
        for drawing in own:
            contents[f"{prefix}{drawing.name}.svg"] = drawing.svg
            contents[f"{prefix}{drawing.name}.pdf"] = drawing.pdf
    parts = paper_parts(report, order)
    paper = {f"paper/{name}": data for name, data in paper_files(parts).items()}
    contents[PAGE] = render_page(report, drawings, parts).encode()
    try:
        if taken := _someone_elses(out, paper):
            print(
                f"warning: {taken} is not a report's, so paper/ is left out. Choose another --out.",
                file=sys.stderr,
            )
        else:
            contents |= paper
        for folder in ("figures", "paper"):
            (out / folder).mkdir(parents=True, exist_ok=True)
        for name, data in contents.items():
            write_atomic(out / name, data)
    except OSError as error:
        raise InputError(
            f"Cannot write the report to {out}: {error.strerror}. Choose another --out."
        ) from None
    return out / PAGE


def _someone_elses(out: Path, names: Iterable[str]) -> Path | None:
    """A manuscript may well be paper/paper.tex."""
    document = out / "paper" / "paper.tex"
    if document.exists() and document.read_bytes().startswith(MARK.strip().encode()):
        return None
    return next((out / name for name in names if (out / name).exists()), None)
