"""`border-hydra status`: show how far every run and sweep has got."""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from border_hydra.console import aligned, printable, shell_path
from border_hydra.errors import InputError
from border_hydra.readable import show_number
from border_hydra.runs.discovery import FolderScan
from border_hydra.runs.folder import MANIFEST, RunFolder
from border_hydra.runs.status import RunStatus, iso_date, read_status
from border_hydra.sweeps.folder import SweepFolder, own_overrides
from border_hydra.sweeps.status import describe_counts, read_job_runs, share_done

_HEADER = ("started", "status", "progress", "opts/s", "left", "score", "folder")

_EPILOG = """\
A `killed` run died without saving, and `resume` continues it. A sweep is `running`, `ended` once no job has
work left, or `stopped`. The JSON has `run`, `sweep`, `status`, `alive`, `started`, `opt_steps`,
`planned_opts`, `progress`, `opts_per_s`, `seconds_left`, `score` and `cause`. `alive` is null on a file
system without locks."""


@dataclass
class _SweepStatus:
    path: Path
    alive: bool | None
    jobs: list[list[RunStatus]]
    undrawn: int
    overrides: list[str]  # those of each job that not all jobs share

    @classmethod
    def read(cls, path: Path) -> "_SweepStatus":
        folder, alive = SweepFolder(path), RunFolder(path).in_use()
        manifest = folder.read_manifest()
        return cls(
            folder.path,
            alive,
            [read_job_runs(folder, job, alive, bool(manifest.amendments)) for job in manifest.jobs],
            manifest.undrawn,
            own_overrides(manifest.jobs),
        )

    @property
    def runs(self) -> list[RunStatus]:
        return [run for runs in self.jobs for run in runs]

    def rows(self) -> list[list[str]]:
        """Return the sweep's own row of the table, and then one for each run that is not waiting."""
        runs, share = self.runs, share_done(self.jobs, self.undrawn)
        dates = [run.started for run in runs if run.started]
        started = min(dates, default=iso_date((self.path / MANIFEST).stat().st_mtime))
        status = "running" if self.alive else "ended" if share == 1 else "stopped"
        # The share of the whole that the running jobs now do in a second.
        paces = (
            run.opts_per_s / run.planned_opts / len(job)
            for job in self.jobs
            for run in job
            if run.status == "running" and run.opts_per_s and run.planned_opts
        )
        pace = sum(paces) / max(len(self.jobs) + self.undrawn, 1)
        left = tqdm.format_interval((1 - share) / pace) if pace else "-"
        about = f"{shell_path(self.path)} (sweep: {describe_counts(self.jobs, self.undrawn, self.alive)})"
        own = [_minute(started), status, f"{share:.0%}", "-", left, "-", about]
        return [own] + [
            _row(run, f"  {run.run.relative_to(self.path)}  {words}".rstrip())
            for job, words in zip(self.jobs, self.overrides, strict=True)
            for run in job
            if run.status not in ("queued", "not started")
        ]


def main(argv: list[str]) -> int:
    arguments = build_parser().parse_intermixed_args(argv)
    found, sweeps = FolderScan(arguments.folders or [Path("outputs")]), []
    for path in found.sweeps:
        try:
            sweeps.append(_SweepStatus.read(path))
        except InputError as error:
            found.unreadable.append(str(error))
    in_sweeps = {run.run: sweep.path for sweep in sweeps for run in sweep.runs}
    alone = [
        read_status(path) for path in found.runs if path not in in_sweeps and path.resolve() not in in_sweeps
    ]
    if arguments.json:
        runs = [*alone, *(run for sweep in sweeps for run in sweep.runs)]
        print("[" + ",\n".join(json.dumps(_as_json(run, in_sweeps.get(run.run))) for run in runs) + "]")
    elif alone or sweeps:
        blocks = [[_row(run, shell_path(run.run))] for run in alone] + [sweep.rows() for sweep in sweeps]
        print(aligned([_HEADER, *(row for block in sorted(blocks, key=lambda b: b[0][0]) for row in block)]))
    else:
        print("There is no run or sweep here.")
    for reason in found.unreadable:
        print(f"Not listed: {printable(reason)}", file=sys.stderr)
    return 0


def _row(run: RunStatus, name: str) -> list[str]:
    cause = (run.cause or "").strip().partition("\n")[0]
    return [
        _minute(run.started),
        run.status,
        "-" if run.progress is None else f"{run.progress:.0%}",
        f"{run.opts_per_s:,.{int(run.opts_per_s < 100)}f}" if run.opts_per_s else "-",
        "-" if run.seconds_left is None else tqdm.format_interval(run.seconds_left),
        "-" if run.score is None else show_number(run.score, 5),
        f"{name} ({cause})" if cause else name,
    ]


def _minute(date: str | None) -> str:
    return date[:16].replace("T", " ") if date else "-"


def _as_json(run: RunStatus, sweep: Path | None) -> dict[str, Any]:
    derived = {"progress": run.progress, "seconds_left": run.seconds_left, "sweep": sweep and str(sweep)}
    return vars(run) | {"run": str(run.run)} | derived


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="border-hydra status",
        description="List the runs and sweeps in or below the folders.",
        epilog=_EPILOG,
    )
    parser.add_argument(
        "folders", nargs="*", type=Path, metavar="FOLDER", help="where to look; default: outputs"
    )
    parser.add_argument("--json", action="store_true", help="print a list with an object for each run")
    return parser
