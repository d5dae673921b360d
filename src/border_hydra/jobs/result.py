"""Describes how a job ended, as a `RunResult` and as the text that is printed at its end."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from border_hydra.config.score import RETURN, name_of
from border_hydra.console import shell_path
from border_hydra.readable import show_number

_STATUS_BY_SEVERITY = ("finished", "pruned", "failed", "interrupted")


@dataclass(frozen=True)
class RunResult:
    """Says how a run ended. For several seeds, `members` holds each seed's own result."""

    run_dir: Path
    """The run's folder."""
    status: str
    """`finished`, `pruned`, `interrupted` or `failed`."""
    score: float | None = None
    """The final evaluation. Over several seeds it is their mean, or None if one diverged."""
    best_eval_return: float | None = None
    """The best evaluation's return."""
    opt_steps: int = 0
    """The opts made."""
    env_steps: int = 0
    """The env steps taken."""
    error: str | None = None
    """Why it failed."""
    signal: int | None = None
    members: tuple["RunResult", ...] = ()
    score_metric: str = RETURN
    score_doubts: tuple[str, ...] = ()
    """Why there is no estimate."""
    diverged: bool = False
    """Whether it, or one of its seeds, failed on a NaN or an infinity."""

    @property
    def exit_status(self) -> int:
        """Return the command line's exit status for this result."""
        if self.status == "interrupted":
            return 128 + (self.signal or 2)
        return 0 if self.status in ("finished", "pruned") else 1


def from_summary(run_dir: Path, summary: dict[str, Any], signal: int | None = None) -> RunResult:
    """Make a result from the contents of a run's summary.json."""
    status = summary["status"]
    return RunResult(
        run_dir,
        status,
        score=summary.get("score", summary.get("eval_return")) if status == "finished" else None,
        best_eval_return=summary.get("best_eval_return"),
        opt_steps=summary.get("opt_steps", 0),
        env_steps=summary.get("env_steps", 0),
        error=summary.get("error"),
        signal=signal if status == "interrupted" else None,
        score_metric=summary.get("score_metric", RETURN),
        score_doubts=tuple(summary.get("score_doubts", ())),
        diverged=bool(summary.get("diverged")),
    )


def combine_seeds(run_dir: Path, members: list[RunResult]) -> RunResult:
    """Combine the seeds' results into one, with their mean score and their worst status."""

    def mean(values: list[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return statistics.fmean(known) if known else None

    scored = [member for member in members if member.score is not None]
    diverged = any(member.diverged for member in members)
    worst = max(members, key=lambda member: _STATUS_BY_SEVERITY.index(member.status))
    return RunResult(
        run_dir,
        worst.status,
        score=None
        if diverged or any(m.score_doubts and m.score is None for m in members)
        else mean([member.score for member in members]),
        best_eval_return=mean([member.best_eval_return for member in scored or members]),
        opt_steps=max(member.opt_steps for member in members),
        env_steps=max(member.env_steps for member in members),
        error=next((f"{m.run_dir.name}: {m.error}" for m in members if m.error), None),
        signal=worst.signal,
        members=tuple(members),
        score_metric=worst.score_metric,
        score_doubts=tuple(doubt for member in members for doubt in member.score_doubts),
        diverged=diverged,
    )


def _outcome(result: RunResult) -> str:
    text = f"{result.status} after {result.opt_steps:,} opts and {result.env_steps:,} env steps"
    if result.score is not None and result.score_metric != RETURN:
        text += f"; final {name_of(result.score_metric)} {show_number(result.score, 4)}"
    elif result.status == "finished" and result.score_doubts:
        text += f"; it has no estimate, as {result.score_doubts[0].removesuffix('.')}"
    elif result.score is not None and result.best_eval_return is not None:
        text += f"; final return {show_number(result.score)}, best {show_number(result.best_eval_return)}"
    return f"{text}: {result.error}" if result.error and not result.members else text


def closing_summary(result: RunResult, trust: bool = False, passed: Sequence[str] = ()) -> str:
    """Return the text that ends a run: its outcome, its folder, and the commands to try next.

    With `trust`, those commands allow the user's own code. `passed` names the arguments, `env` or `dataset`,
    that came from Python and must be passed again.
    """
    where, flag = shell_path(result.run_dir), " --trust" if trust else ""
    lines = [f"{member.run_dir.name}: {_outcome(member)}" for member in result.members]
    lines.append(f"{'Pack' if result.members else 'Run'} {_outcome(result)}.")
    lines.append(f"Folder:   {where}")
    if passed:
        if result.status == "interrupted":
            arguments = [repr(str(result.run_dir)), *(f"{name}=..." for name in passed)]
            arguments += ["trust=True"] if trust else []
            lines.append(f"Continue: border_hydra.resume({', '.join(arguments)})")
    elif result.status == "interrupted":
        lines.append(f"Continue: border-hydra resume {where}{flag}")
    elif result.members:
        lines.append(f"Compare:  border-hydra report {where}")
    else:
        if result.score is not None and result.best_eval_return is not None:
            lines.append(f"Evaluate: border-hydra eval {where}{flag}")
        lines.append(f"Vary:     border-hydra rerun {where}{flag} optimizer.lr=3e-4")
    return "\n".join(lines)
