"""`border-hydra report`: compare groups of runs, with confidence intervals."""

import argparse
import json
import sys
from pathlib import Path

from border_hydra.errors import InputError, require
from border_hydra.runs.discovery import FolderScan


def main(argv: list[str]) -> int:
    arguments = build_parser().parse_intermixed_args(argv)
    if arguments.out is not None:
        require("matplotlib", "report", "report --out")

    from border_hydra.report import findings, selection, tables
    from border_hydra.report.groups import build_report
    from border_hydra.report.runs import read_runs

    everything, unreadable = read_runs(arguments.folders)
    runs = selection.where(selection.with_references(everything, arguments.reference), arguments.where)
    if arguments.reference and arguments.score not in (None, "normalized"):
        raise InputError(f"--score {arguments.score} would leave --reference out of the scores. Give one.")
    if arguments.order and arguments.out is None:
        raise InputError("--order is for the files of --out. Give --out DIR, or leave it out.")
    for name in arguments.order:
        if Path(name).is_dir() and set(FolderScan([Path(name)]).runs) - {run.path for run in everything}:
            raise InputError(f"--order takes names, and {name} holds runs. Give folders before --order.")
    report = build_report(
        runs,
        unreadable,
        per_task=arguments.per_task,
        unfinished=arguments.unfinished,
        score=arguments.score or ("normalized" if arguments.reference else None),
        renames=dict(arguments.rename),
    )
    page = None
    if arguments.out is not None:  # first, as whoever reads the table may leave early
        from border_hydra.report.write import write_report

        page = write_report(report, arguments.out, arguments.order)
    if arguments.json:
        print("[" + ",\n".join(json.dumps(group) for group in tables.json_groups(report)) + "]")
        for ranking in report.rankings:
            for caveat in findings.caveats(ranking):
                print(caveat, file=sys.stderr)
        for line in findings.left_out(report):
            print(f"Not counted: {line}", file=sys.stderr)
    else:
        print(tables.terminal_text(report), flush=True)
    if page is not None:
        for name in arguments.order:
            if all(group.name != name for group in report.groups):
                print(f"--order: no group is called {name!r}, so its colour is kept free.", file=sys.stderr)
        print(f"Wrote {page}, with tables and figures.", file=sys.stderr)
    return 0


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="border-hydra report",
        description="Group runs that differ only in seed, and rank the groups by their final evaluations.",
    )
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="runs, or folders of runs")
    parser.add_argument("--out", type=Path, metavar="DIR", help="also write a page, figures and tables")
    parser.add_argument("--json", action="store_true", help="print a list of groups instead of the table")
    parser.add_argument("--per-task", action="store_true", help="rank each environment or dataset alone")
    parser.add_argument(
        "--unfinished",
        action="store_true",
        help="count running and interrupted runs by their latest evaluation",
    )
    parser.add_argument(
        "--score",
        choices=["return", "normalized", "rescaled"],
        help="default: return for one task; for several, normalized if every run has it, else rescaled",
    )
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="KEY=VALUES",
        help="keep these runs, or with != the others; KEY is a config key, name or task",
    )
    parser.add_argument(
        "--rename",
        nargs=2,
        action="append",
        default=[],
        metavar=("OLD", "NEW"),
        help="call a group or a task something else",
    )
    parser.add_argument(
        "--order",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="the methods' columns and colours in paper/, by their names after --rename",
    )
    parser.add_argument(
        "--reference",
        nargs=3,
        action="append",
        default=[],
        metavar=("TASK", "LOW", "HIGH"),
        help="the returns that count as 0 and 100 on a task; every task then needs them",
    )
    return parser
