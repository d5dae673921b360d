"""`border-hydra estimate`: estimate the value of each run's policy from data alone."""

import argparse
import json
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from border_hydra.commands.options import add_code_options, add_weights_option
from border_hydra.config.compose.folders import add_config_dirs
from border_hydra.console import log, printable, stdout_to_stderr
from border_hydra.readable import show_numbers

if TYPE_CHECKING:
    from border_hydra.fqe.runs import Comparison

_EPILOG = """\
The JSON has `run`; `estimate`, `ci_low` and `ci_high`; the gain over the log as `difference`,
`difference_low` and `difference_high`; the log's own `data_return`, `data_low` and `data_high`; `straying`;
`warnings`; and `drift`, which is how far the estimate moved in the fit's second half, in deviations of the
log's returns. `--dataset` leaves out the episodes that a run trained on, if its data is still on disk."""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="border-hydra estimate",
        description="Estimate each policy's discounted return from a dataset, with no simulator.",
        epilog=_EPILOG,
    )
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="runs, or folders of runs")
    parser.add_argument(
        "--dataset", metavar="SOURCE", help="data that the runs never saw; default: what each held out"
    )
    parser.add_argument("--gamma", type=float, default=0.99, metavar="G", help="the discount; default: 0.99")
    parser.add_argument(
        "--updates",
        type=int,
        metavar="N",
        help="the updates of each fit; default: 100 for each step of the horizon",
    )
    add_weights_option(parser)
    parser.add_argument("--json", action="store_true", help="print a list, with an object for each run")
    add_code_options(parser)
    return parser


def main(argv: list[str]) -> int:
    args = build_parser().parse_intermixed_args(argv)
    add_config_dirs(args.config_dir)

    from border_hydra.fqe.runs import estimate_runs
    from border_hydra.training.hardware import repeatable_torch

    with stdout_to_stderr(), repeatable_torch(1):
        found = estimate_runs(args.folders, args.dataset, args.gamma, args.updates, args.weights, args.trust)
        records, tables = found.records(), [_table(each, args.gamma) for each in found.comparisons]
    print(json.dumps(records) if args.json else "\n\n".join(tables), flush=True)
    for record in records:
        for why in record["warnings"]:
            log.warning(f"{_shown(Path(record['run']))} has no estimate: {why}")
    return 0


def _table(comparison: "Comparison", gamma: float) -> str:
    """Rank the policies with the logged one among them. Those with no estimate come last."""
    named = {_shown(path): each for path, each in comparison.estimates.items()}
    logged = comparison.estimator.logged
    ranked = sorted(
        [*named.items(), ("the logged policy", logged)],
        key=lambda pair: (pair[1].estimate is None, -(pair[1].estimate or 0)),
    )
    largest, ranks = max(abs(each.estimate or 0) for _, each in ranked), count(1)

    def with_interval(*figures: Any) -> tuple[str, str]:
        if figures[0] is None:
            return "", ""
        value, low, high = show_numbers(figures, digits=4, beside=largest)
        return value, f"[{low}, {high}]"

    rows = [("#", "estimate", "95% interval", "over the log", "95% interval", "strays", "run")]
    for name, each in ranked:
        rank = "" if each is logged else "-" if each.estimate is None else str(next(ranks))
        own = with_interval(each.estimate, each.ci_low, each.ci_high)
        gain = with_interval(each.difference, each.difference_low, each.difference_high)
        rows.append((rank, *own, *gain, "" if each.straying is None else f"{each.straying:.0%}", name))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows]
    ahead = sum((each.difference_low or 0) > 0 for each in named.values())
    episodes = f"{comparison.estimator.episodes:,} {'held-out ' * comparison.held_out}episodes"
    title = f"{printable(comparison.source)}: estimated return on {episodes}, discounted by {gamma:g}"
    verdict = f"Surely better than the logged policy, by the second interval: {ahead} of {len(named)}."
    return "\n".join([title, *lines, "", verdict])


def _shown(path: Path) -> str:
    return printable(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))
