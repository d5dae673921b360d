"""Writing a report's page, tables and figures into a folder."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from border_hydra.errors import InputError
from border_hydra.report.figures.draw import draw_ranking
from border_hydra.report.groups import Report
from border_hydra.report.page import render_page
from border_hydra.report.paper.files import paper_files, paper_parts
from border_hydra.report.tables import csv_files
from border_hydra.runs.atomic import write_atomic

PAGE = "report.html"
_FOLDERS = ("figures", "paper")
_WRITTEN = ".report.sha256"


def write_report(report: Report, out: Path, order: Sequence[str] = ()) -> Path:
    """Write the report and return the page's path. `order` is the order of the methods in paper/."""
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
        _replace_report(out, contents | paper)
    except OSError as error:
        raise InputError(
            f"Cannot write the report to {out}: {error.strerror}. Choose another --out."
        ) from None
    return out / PAGE


def _replace_report(out: Path, contents: dict[str, bytes]) -> None:
    """Write the files, replacing or removing only those that an earlier report wrote and nobody changed."""
    record, new = out / _WRITTEN, {_entry(name, data) for name, data in contents.items()}
    written = set(record.read_text().splitlines()) if record.exists() else set()
    names = {*contents, *(f"{part}/{path.name}" for part in _FOLDERS for path in (out / part).glob("*"))}
    present = {name: _entry(name, (out / name).read_bytes()) for name in names if (out / name).is_file()}
    if taken := sorted(name for name in contents if name in present and present[name] not in written | new):
        raise InputError(
            f"{out / taken[0]} is not as a report wrote it, and this one would overwrite it. Move it, or "
            "choose another --out."
        )
    for part in _FOLDERS:
        (out / part).mkdir(parents=True, exist_ok=True)
    write_atomic(record, "\n".join(sorted(written | new)))  # first, in case this process is killed
    for name, data in contents.items():
        write_atomic(out / name, data)
    for name in present.keys() - contents.keys():
        if present[name] in written:
            (out / name).unlink()
    write_atomic(record, "\n".join(sorted(new)))


def _entry(name: str, data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()}  {name}"
