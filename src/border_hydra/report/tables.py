"""Formatting a report as text for the terminal, as JSON and as CSV."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from typing import Any

from border_hydra.config.score import RETURN
from border_hydra.console import printable
from border_hydra.readable import show_numbers
from border_hydra.report import findings
from border_hydra.report.groups import ENOUGH_SEEDS, Ranking, Report, SeedGroup
from border_hydra.report.labels import show_value, task_of
from border_hydra.report.statistics import improvement_matrix, iqm
from border_hydra.report.variants import VARIANTS_NOTE, VariantScore, variant_scores, variant_table

MAX_TERMINAL_OPPONENTS = 8
SCORE_HEADER = ["#", "seeds", "mean", "IQM", "95% interval"]
_CSV_FIELDS = ("label", "n", "mean", "iqm", "ci_low", "ci_high", "rank", "score", "enough_seeds", "n_failed")


def score_cells(group: SeedGroup, ranking: Ranking) -> list[str]:
    """Format a group's cells for the columns of `SCORE_HEADER`."""
    if group.rank is None:
        return ["-", str(group.n), "-", "-", "-"]
    values = [value for value in (group.iqm, group.mean, group.ci_low, group.ci_high) if value is not None]
    largest = max(abs(ranking.ranked[end].iqm or 0) for end in (0, -1))
    middle, mean, *ends = show_numbers(values, digits=4, decimals=0, beside=largest)
    return [str(group.rank), str(group.n), mean, middle, f"[{', '.join(ends)}]" if ends else "-"]


def terminal_text(report: Report) -> str:
    blocks = [_terminal_ranking(ranking) for ranking in report.rankings]
    if lines := findings.left_out(report):
        blocks.append("\n  ".join([f"Not counted ({len(lines)}):", *lines]))
    return "\n\n".join(blocks)


def json_groups(report: Report) -> list[dict[str, Any]]:
    """Describe each group as JSON data, with its probability of beating each other group."""
    entries = [_describe(group, ranking) for ranking in report.rankings for group in ranking.groups]
    names = [group.label for group in report.groups]
    for i, entry in enumerate(entries):
        entry["beats"] = {
            names[j]: chance
            for j, chance in enumerate(report.beats[i].tolist())
            if j != i and not math.isnan(chance)
        }
    return entries


def csv_files(report: Report) -> dict[str, str]:
    """Return the text of each CSV file, by name."""
    entries = [_describe(group, ranking) for ranking in report.rankings for group in ranking.groups]
    keys = list({key: None for group in report.groups for key in group.settings})
    groups = [
        [*(entry[name] for name in _CSV_FIELDS), ", ".join(entry["tasks"])]
        + [_setting_cell(entry["settings"].get(key)) for key in keys]
        + [entry["name"]]
        for entry in entries
    ]
    others = any(group.measure.metric != RETURN for group in report.groups)
    runs = [
        [
            group.label,
            task_of(run.config),
            _setting_cell(run.config.get("seed")),
            run.status,
            run.eval_return,
            run.eval_normalized,
            why,
            str(run.path),
            *([run.metric, run.score] if others else []),
        ]
        for group in report.groups
        for run, why in [*((run, "") for runs in group.counted.values() for run in runs), *group.left_out]
    ]
    run_header = ["label", "task", "seed", "status", "eval_return", "eval_normalized", "not_counted", "path"]
    names = [group.label for group in report.groups]
    beats = ([name, *row.tolist()] for name, row in zip(names, report.beats, strict=True))
    return {
        "groups.csv": csv_text([*_CSV_FIELDS, "tasks", *keys, "name"], groups),
        "runs.csv": csv_text(run_header + (["metric", "score"] if others else []), runs),
        "win_probabilities.csv": csv_text(["label", *names], beats),
        **_variants_csv(entries),
        **_schedules_csv(report),
    }


def _variants_csv(entries: list[dict[str, Any]]) -> dict[str, str]:
    rows = [
        [entry["label"], task, name, *score.values()]
        for entry in entries
        for task, own in entry["tasks"].items()
        for name, score in own.get("variants", {}).items()
    ]
    header = ["label", "task", "variant", *VariantScore._fields]
    return {"variants.csv": csv_text(header, rows)} if rows else {}


def _schedules_csv(report: Report) -> dict[str, str]:
    rows = [
        [group.label, str(run.path), stage.opt_steps, stage.env_steps, stage.member, key, value]
        for ranking in report.rankings
        for group, run in ranking.winners
        if run.population
        for stage in run.population.ancestry
        for key, value in stage.values.items()
    ]
    header = ["label", "path", "opt_steps", "env_steps", "member", "key", "value"]
    return {"schedules.csv": csv_text(header, rows)} if rows else {}


def _terminal_ranking(ranking: Ranking) -> str:
    opponents = min(MAX_TERMINAL_OPPONENTS, len(ranking.ranked)) if len(ranking.ranked) > 1 else 0
    chances = improvement_matrix([group.signed_scores for group in ranking.groups])[:, :opponents]
    rows = [[*SCORE_HEADER, *(f"P>#{j + 1}" for j in range(chances.shape[1]))]]
    for i, group in enumerate(ranking.groups):
        odds = ["-" if i == j or group.rank is None else f"{p:.2f}" for j, p in enumerate(chances[i])]
        rows.append(score_cells(group, ranking) + odds)
    lines = [findings.heading(ranking), *_aligned(rows, ["group", *(group.name for group in ranking.groups)])]
    lines += ["", findings.verdict(ranking), *findings.caveats(ranking)]
    if chances.size:
        lines.append("P>#k is the probability that a run of the group beats a run of group k.")
    if variants := variant_table(ranking):
        numbers = [[rank, *cells] for rank, _, *cells in variants]
        lines += ["", VARIANTS_NOTE, *_aligned(numbers, [row[1] for row in variants])]
    if ranking.ranked and (commands := findings.repeat_commands(ranking.ranked[0])):
        lines.append("\n  ".join(["To repeat #1:", *commands]))
    return "\n".join(lines)


def _aligned(rows: list[list[str]], labels: list[str]) -> list[str]:
    """Return a line for each row, with its cells aligned to the right and then its label."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([*map(str.rjust, row, widths), label]) for row, label in zip(rows, labels, strict=True)]


def _describe_task(group: SeedGroup, task: str) -> dict[str, Any]:
    returns = group.returns[task]
    entry: dict[str, Any] = {
        "returns": returns.tolist(),
        "iqm": float(iqm(returns)) if len(returns) else None,
    }
    if scores := variant_scores(group, task):
        entry["variants"] = {name: score._asdict() for name, score in scores.items()}
    return entry


def _describe(group: SeedGroup, ranking: Ranking) -> dict[str, Any]:
    other = ranking.scale.metric != RETURN
    return {
        "label": group.label,
        "name": group.name,
        "n": group.n,
        "mean": group.mean,
        "iqm": group.iqm,
        "ci_low": group.ci_low,
        "ci_high": group.ci_high,
        "rank": group.rank,
        "score": ranking.scale.title if other and ranking.scale.score == "return" else ranking.scale.score,
        "metric": ranking.scale.metric,
        "enough_seeds": group.n >= ENOUGH_SEEDS,
        "n_failed": sum(run.status == "failed" for run in group.runs),
        "n_diverged": group.n_diverged,
        "settings": group.settings,
        "tasks": {task: _describe_task(group, task) for task in group.counted},
        "runs": [str(run.path) for runs in group.counted.values() for run in runs],
        "not_counted": [
            {"path": str(run.path), "status": run.status, "reason": why} for run, why in group.left_out
        ],
        "repeat": findings.repeat_commands(group),
    }


def _setting_cell(value: Any) -> Any:
    return show_value(value) if isinstance(value, list | bool) else value


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    """Make a value safe for a CSV cell. An apostrophe stops a spreadsheet from running text as a formula."""
    if isinstance(value, str):
        value = printable(value)
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return None if isinstance(value, float) and math.isnan(value) else value
