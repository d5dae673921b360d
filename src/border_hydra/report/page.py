"""Rendering a report as one HTML page that needs no network and runs no script.

It is built as a tree of elements, so that text from a config can only ever be text.
"""

import base64
from collections.abc import Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, SubElement, tostring

from border_hydra.readable import show_number
from border_hydra.report import findings
from border_hydra.report.figures.draw import (
    LEADERS,
    MAX_GROUPS,
    MAX_KEYS,
    MAX_TASKS,
    MAX_WINNERS,
    Drawing,
    swept_keys,
)
from border_hydra.report.groups import Ranking, Report
from border_hydra.report.labels import show_key
from border_hydra.report.paper.files import PaperPart
from border_hydra.report.statistics import improvement_matrix, iqm
from border_hydra.report.tables import SCORE_HEADER, score_cells
from border_hydra.report.variants import VARIANTS_NOTE, variant_table

TITLE = "border-hydra report"
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
LOPSIDED = 0.75


def render_page(report: Report, drawings: Sequence[list[Drawing]], parts: Sequence[PaperPart]) -> str:
    """Return the page's HTML. `drawings` holds one list for each ranking."""
    html = Element("html", lang="en")
    head = SubElement(html, "head")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": POLICY})
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(head, "link", rel="icon", href="data:,")
    _add(head, "title", TITLE)
    _add(head, "style", files("border_hydra.report").joinpath("page.css").read_text("utf-8"))

    body = SubElement(html, "body")
    _add(body, "h1", TITLE)
    n_counted = sum(len(runs) for group in report.groups for runs in group.counted.values())
    left_out = findings.left_out(report)
    totals = f"{findings.counted(n_counted, 'run')} in {findings.counted(len(report.groups), 'group')}"
    totals += f", and {len(left_out)} not counted (listed at the end)." if left_out else "."
    _note(body, totals)
    for part in parts:
        if len(part.comparison.ranking.tasks) > 1:
            _overview(SubElement(body, "section"), part)
    for number, (ranking, own) in enumerate(zip(report.rankings, drawings, strict=True)):
        _ranking(SubElement(body, "section"), ranking, own, f"axis{number}")
    if left_out:
        _add(body, "h2", "Runs not counted")
        items = SubElement(body, "ul")
        for line in left_out:
            _add(items, "li", line)
    return "<!doctype html>\n" + tostring(html, encoding="unicode", method="html")


def _overview(section: Element, part: PaperPart) -> None:
    _add(section, "h2", "Methods on each task")
    _note(section, part.table.caption)
    table = _add(_add(section, "div", style="scroll"), "table")
    header = SubElement(table, "tr")
    _add(header, "th", part.table.corner, "label")
    for name in part.table.columns:
        _add(header, "th", name)
    for name, cells in part.table.rows:
        row = SubElement(table, "tr")
        _add(row, "td", name, "label")
        for cell in cells:
            value = _add(_add(row, "td"), "b" if cell.best else "span", cell.value or "-")
            value.tail = f" [{cell.low}, {cell.high}]" if cell.low else ""
    for drawing in part.drawings:
        _note(section, drawing.title)
        _image(section, drawing, drawing.title)


def _ranking(section: Element, ranking: Ranking, drawings: list[Drawing], tabs_name: str) -> None:
    _add(section, "h2", findings.heading(ranking))
    _add(section, "p", findings.verdict(ranking), "verdict")
    for caveat in findings.caveats(ranking):
        _note(section, caveat)
    _score_table(section, ranking)
    if not ranking.ranked:
        _diagnostics(section, ranking, drawings, tabs_name)
        return
    if commands := findings.repeat_commands(ranking.ranked[0]):
        _add(section, "h3", "Repeat the best group")
        _add(section, "pre", "\n".join(commands))

    top = f" The first {MAX_GROUPS} groups are shown." if len(ranking.ranked) > MAX_GROUPS else ""
    _add(section, "h3", "Scores")
    _note(section, f"The interquartile mean (IQM) over seeds, with its 95% interval.{top}")
    _image(section, drawings[0], drawings[0].title)
    if curves := [drawing for drawing in drawings if drawing.kind == "curves"]:
        _add(section, "h3", "Learning curves")
        leaders = f" The first {LEADERS} groups are shown." if top else ""
        _note(section, f"The IQM of the evaluations, with a 95% band at each point.{leaders}")
        _tabs(section, curves, tabs_name, "Learning curves")
    _variants(section, ranking, drawings, tabs_name)
    _diagnostics(section, ranking, drawings, tabs_name)
    _winners(section, ranking, drawings)
    if sweeps := [drawing for drawing in drawings if drawing.kind == "sweep"]:
        too_many = len(swept_keys(ranking)) > MAX_KEYS
        more = f" The {MAX_KEYS} keys with the most values are shown." if too_many else ""
        _add(section, "h3", "Score against each swept value")
        _note(section, f"Each point is a group. A line joins groups that differ in nothing else.{more}")
        for drawing in sweeps:
            _image(section, drawing, f"Score against {drawing.title}")
    if len(ranking.ranked) > 1:
        _add(section, "h3", "Probability of improvement")
        _note(section, f"The chance that a run of the row's group beats a run of the column's.{top}")
        _improvement_table(section, ranking)


def _variants(section: Element, ranking: Ranking, drawings: list[Drawing], tabs_name: str) -> None:
    if rows := variant_table(ranking):
        _add(section, "h3", "Evaluation variants")
        _note(section, VARIANTS_NOTE)
        _plain_table(section, rows, label=1)
        if own := [drawing for drawing in drawings if drawing.kind == "variants"]:
            _note(section, f"The IQM of the evaluations, with a 95% band.{_which_drawn(ranking)}")
            _by_metric(section, ranking, own, f"{tabs_name}-variants", "Returns on the variants")


def _diagnostics(section: Element, ranking: Ranking, drawings: list[Drawing], tabs_name: str) -> None:
    if own := [drawing for drawing in drawings if drawing.kind == "diagnostics"]:
        _add(section, "h3", "Diagnostics")
        _note(
            section,
            "The IQM over the runs that reached each point, those that failed later included. A band goes "
            f"from the least to the greatest.{_which_drawn(ranking)}",
        )
        _by_metric(section, ranking, own, f"{tabs_name}-diagnostics", "Diagnostics")


def _which_drawn(ranking: Ranking) -> str:
    limits = (("groups", LEADERS, ranking.groups), ("tasks", MAX_TASKS, ranking.tasks))
    cut = [f"{limit} {what}" for what, limit, items in limits if len(items) > limit]
    return f" The first {' and '.join(cut)} are shown. --where picks others." if cut else ""


def _by_metric(section: Element, ranking: Ranking, drawings: list[Drawing], name: str, what: str) -> None:
    if len(ranking.tasks) == 1:
        _tabs(section, drawings, name, what)
        return
    for drawing in drawings:
        _image(section, drawing, f"{what} by {drawing.title}")


def _winners(section: Element, ranking: Ranking, drawings: list[Drawing]) -> None:
    if not ranking.winners:
        return
    _add(section, "h3", "Ancestry and schedule of each population's winner")
    if len(ranking.winners) > MAX_WINNERS:
        _note(section, f"The first {MAX_WINNERS} are shown. schedules.csv has them all.")
    own = (drawing for drawing in drawings if drawing.kind == "ancestry")
    for (_, run), drawing in zip(ranking.winners, own, strict=False):
        assert run.population
        _add(section, "h4", drawing.title)
        _image(section, drawing, f"Ancestry and schedule of {drawing.title}")
        keys = [tuned.key for tuned in run.population.settings.space]
        rows = [
            [f"{s.opt_steps:,}", f"{s.env_steps:,}", str(s.member), *(f"{s.values[key]:g}" for key in keys)]
            for s in run.population.ancestry
        ]
        _plain_table(section, [["from opt", "env step", "member", *map(show_key, keys)], *rows])


def _plain_table(section: Element, rows: list[list[str]], label: int | None = None) -> None:
    """Add a table whose first row is its header. The column numbered `label` holds text."""
    table = _add(_add(section, "div", style="scroll"), "table")
    for number, cells in enumerate(rows):
        row = SubElement(table, "tr")
        for column, cell in enumerate(cells):
            _add(row, "td" if number else "th", cell, "label" if column == label else None)


def _score_table(section: Element, ranking: Ranking) -> None:
    tasks = ranking.tasks if len(ranking.tasks) > 1 else ()
    if tasks:
        _note(section, "A task's column holds the IQM of its scores before any rescaling.")
    table = _add(_add(section, "div", style="scroll"), "table")
    rows = [("th", "group", [*SCORE_HEADER, *(ranking.titles[task] for task in tasks)])]
    for group in ranking.groups:
        by_task = [
            show_number(float(iqm(group.returns[task])), 5) if group.counted[task] else "-" for task in tasks
        ]
        rows.append(("td", group.name, score_cells(group, ranking) + by_task))
    for tag, label, (rank, *cells) in rows:
        row = SubElement(table, "tr")
        _add(row, tag, rank)
        _add(row, tag, label, "label")
        for cell in cells:
            _add(row, tag, cell)


def _improvement_table(section: Element, ranking: Ranking) -> None:
    groups = ranking.ranked[:MAX_GROUPS]
    table = _add(_add(section, "div", style="scroll"), "table", style="chances")
    header = SubElement(table, "tr")
    _add(header, "th")
    for group in groups:
        _add(header, "th", f"#{group.rank}").set("title", group.name)
    for group, chances in zip(
        groups, improvement_matrix([group.signed_scores for group in groups]), strict=True
    ):
        row = SubElement(table, "tr")
        _add(row, "th", f"#{group.rank}").set("title", group.name)
        for other, chance in zip(groups, chances, strict=True):
            style = "wins" if chance >= LOPSIDED else "loses" if chance <= 1 - LOPSIDED else None
            _add(row, "td", "" if other is group else f"{chance:.2f}", style)


def _tabs(section: Element, drawings: list[Drawing], name: str, what: str) -> None:
    tabs = _add(section, "div", style="tabs")
    for i, drawing in enumerate(drawings):
        checked = {"checked": ""} if i == 0 else {}
        SubElement(tabs, "input", checked, type="radio", name=name, id=f"{name}-{i}")
        _add(tabs, "label", f"by {drawing.title}").set("for", f"{name}-{i}")
    for drawing in drawings:
        _image(tabs, drawing, f"{what} by {drawing.title}")


def _image(parent: Element, drawing: Drawing, description: str) -> None:
    source = f"data:image/svg+xml;base64,{base64.b64encode(drawing.svg).decode()}"
    SubElement(parent, "img", alt=description, src=source)


def _note(parent: Element, text: str) -> None:
    _add(parent, "p", text, "note")


def _add(parent: Element, tag: str, text: str = "", style: str | None = None) -> Element:
    element = SubElement(parent, tag, {"class": style} if style else {})
    element.text, element.tail = text, "\n"
    return element
