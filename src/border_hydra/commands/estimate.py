"""`border-hydra estimate`: estimate the value of each run's policy from data alone."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from border_hydra.commands.options import add_code_options
from border_hydra.config.compose.folders import add_config_dirs
from border_hydra.console import log, printable, stdout_to_stderr
from border_hydra.errors import InputError
from border_hydra.readable import show_number, show_numbers

if TYPE_CHECKING:
    from border_hydra.fqe.runs import DatasetEstimates

_NO_ESTIMATE = dict.fromkeys(("estimate", "ci_low", "ci_high"))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="border-hydra estimate",
        description="Estimate each policy's discounted return from a dataset, with no simulator.",
    )
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="runs, or folders of runs")
    parser.add_argument("--dataset", metavar="SOURCE", help="default: each run's own")
    parser.add_argument("--gamma", type=float, default=0.99, metavar="G", help="the discount; default: 0.99")
    parser.add_argument("--updates", type=int, metavar="N", help="of each fit; default: by the horizon")
    parser.add_argument("--weights", choices=["best", "last"], default="best")
    parser.add_argument("--json", action="store_true", help="print a list, with an object for each run")
    add_code_options(parser)
    return parser


def main(argv: list[str]) -> int:
    args = _parser().parse_intermixed_args(argv)
    if not 0 <= args.gamma <= 1:
        raise InputError(f"--gamma {args.gamma:g} is no discount. Give a number from 0 to 1.")
    if args.updates is not None and args.updates < 1:
        raise InputError(f"--updates {args.updates} is too few. Give 1 or more.")
    add_config_dirs(args.config_dir)

    from border_hydra.report.runs import read_runs

    runs, unreadable = read_runs(args.folders)
    for why in unreadable:
        log.warning(f"Left out: {why}")

    from border_hydra.fqe.runs import estimate_runs
    from border_hydra.training.hardware import repeatable_torch

    paths = [run.path for run in runs]
    with stdout_to_stderr(), repeatable_torch(1):
        groups, refused = estimate_runs(
            paths, args.dataset, args.gamma, args.updates, args.weights, args.trust
        )
    if not groups:
        raise InputError(next(f"{path}: {why}" for path, why in refused.items()))
    entries: dict[Path, dict[str, Any]] = {
        path: _NO_ESTIMATE | {"warnings": [why]} for path, why in refused.items()
    }
    for group in groups:
        for path, found in group.estimates.items():
            doubts = found.doubts(f"--updates {4 * group.updates}")
            entries[path] = asdict(found) | {"data_return": group.data_return, "warnings": doubts}
    if args.json:
        print(json.dumps([{"run": str(path), **entries[path]} for path in paths]))
    else:
        print("\n\n".join(_table(group, args.gamma) for group in groups), flush=True)
    for path in paths:
        for text in entries[path]["warnings"]:
            log.warning(f"{_shown(path)}{' has no estimate' if path in refused else ''}: {text}")
    return 0


def _table(group: "DatasetEstimates", gamma: float) -> str:
    rows = [("#", "estimate", "95% interval", "strays", "drift", "run")]
    ranked = sorted(group.estimates.items(), key=lambda pair: -pair[1].estimate)
    largest = max(abs(one.estimate) for _, one in ranked)
    for rank, (path, one) in enumerate(ranked, 1):
        value, low, high = show_numbers([one.estimate, one.ci_low, one.ci_high], digits=4, beside=largest)
        figures = value, f"[{low}, {high}]", f"{one.straying:.0%}"
        rows.append((str(rank), *figures, f"{one.drift:.2f}", _shown(path)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    own = f"The data's own return is {show_number(group.data_return, 4)}, over {group.episodes:,} episodes."
    if group.cut_off:
        own += (
            f" It lacks what {group.cut_off:,} would have earned after timing out, which the estimates count."
        )
    (_, best), *others = ranked
    if close := sum(one.ci_high >= best.ci_low for _, one in others):
        own += f"\nThe interval of #1 overlaps with {close} of the others, so the order is not sure."
    lines = ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows]
    return "\n".join([f"{group.source}: estimated return, discounted by {gamma:g}", *lines, "", own])


def _shown(path: Path) -> str:
    return printable(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))
