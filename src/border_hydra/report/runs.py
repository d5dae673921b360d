"""Reading the config, status and scores of run folders, for a report."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from border_hydra.config.paths import keys_mentioning_folder
from border_hydra.config.schema import with_defaults
from border_hydra.config.score import ESTIMATE, RETURN, normalized_score, sign_of
from border_hydra.config.secrets import ANY_VALUE, REFERENCE
from border_hydra.config.yaml_file import read_text, read_yaml
from border_hydra.console import printable
from border_hydra.errors import InputError
from border_hydra.report.labels import agent_name
from border_hydra.report.population import Population
from border_hydra.runs import migrate
from border_hydra.runs.discovery import FolderScan
from border_hydra.runs.folder import RunFolder

AXES = ("env_steps", "opt_steps", "time/wall_s")
_SEED_LINE = re.compile(r"^seed: ([0-9]{1,20})$", re.MULTILINE)
_VARIANT = re.compile(r"eval/(.+)/return")
_OF_ESTIMATE = (
    "dataset.episode_ends",
    *(f"dataset.columns.{c}" for c in ("rewards", "terminals", "timeouts")),
)
_OF_LOSS = ("agent.kind", "agent._target_", "dataset.holdout")


class Measure(NamedTuple):
    """What a score means. Two runs can be compared only if their measures are equal."""

    metric: str = RETURN
    gamma: float = 0
    settings: str = "[]"  # the other config values that decide what the metric means


@dataclass(frozen=True, eq=False)
class Run:
    """What a report knows of one run folder."""

    path: Path
    config: dict[str, Any]  # by dotted key
    status: str
    eval_return: float | None  # the latest, which is the final one once the run has finished
    eval_normalized: float | None
    error: str | None
    metric: str = RETURN  # its `evaluation.score`
    other_score: float | None = None  # that metric's latest value, unless it is the return
    doubted: bool = False  # its estimate came with a warning
    diverged: bool = (
        False  # it diverged, or the data supports no estimate of it. Either is blamed on its settings
    )
    reference: tuple[float, float] | None = None  # the returns of 0 and 100, if the report was given them
    variants: dict[str, float] = field(default_factory=dict)  # the latest return on each, by name
    population: Population | None = None  # that it is the winner of

    @property
    def name(self) -> str:
        return printable(str(self.config.get("name") or agent_name(self.config)))

    def with_reference(self, reference: tuple[float, float]) -> "Run":
        """Return a copy whose normalised score is 0 and 100 at these two returns."""
        normalized = None if self.eval_return is None else normalized_score(self.eval_return, reference)
        return replace(self, reference=reference, eval_normalized=normalized)

    def records(self, text: str) -> Iterator[dict[str, Any]]:
        """Yield the records whose line holds this text. A population's winner has its ancestors' too."""
        if self.population is None:
            yield from read_records(self.path, text)
            return
        stretches = self.population.stretches()
        held = {path: list(read_records(path, text)) for path in {path for path, *_ in stretches}}
        for path, after, until in stretches:
            yield from (each for each in held[path] if after < (number(each.get("opt_steps")) or 0) <= until)

    def evaluation_records(self) -> Iterator[dict[str, Any]]:
        return self.records(json.dumps(self.metric))

    def evaluations(self) -> np.ndarray:
        table = _table(self.evaluation_records(), self.metric)
        if self.reference:
            table[:, -1] = normalized_score(table[:, -2], self.reference)
        return table

    @property
    def score(self) -> float | None:
        return self.eval_return if self.metric == RETURN else self.other_score

    @property
    def measure(self) -> Measure:
        keys = _OF_ESTIMATE if self.metric == ESTIMATE else _OF_LOSS if sign_of(self.metric) < 0 else ()
        gamma = self.config.get("evaluation.gamma", 0) if self.metric == ESTIMATE else 0
        return Measure(self.metric, gamma, repr([self.config.get(key) for key in keys]))


def read_runs(folders: Sequence[Path]) -> tuple[list[Run], list[str]]:
    """Read every run in or below the folders. Also return an error for each that could not be read.

    A population is one run: its winner.
    """
    found, runs = FolderScan(folders), []
    unreadable = found.unreadable
    configs: dict[str, dict[str, Any]] = {}
    for path in found.runs:
        try:
            runs.append(_read(path, configs))
        except (InputError, OSError) as error:
            unreadable.append(str(error))
    if not runs:
        reason = next(iter(unreadable), "A run folder holds config.yaml; training writes to outputs/.")
        raise InputError(f"Found no run to report on in {', '.join(map(str, folders))}. {reason}")
    return _without_losers(runs), unreadable


def _without_losers(runs: list[Run]) -> list[Run]:
    """Keep the best member of each population. The others are its relatives, and no further evidence."""

    def merit(run: Run) -> tuple[bool, float]:
        return run.status != "failed", -math.inf if run.score is None else sign_of(run.metric) * run.score

    winners: dict[tuple[Path, ...], Run] = {}
    for run in runs:
        if run.population:
            winners[run.population.members] = max(winners.get(run.population.members, run), run, key=merit)
    return [run for run in runs if not run.population or winners[run.population.members] is run]


def read_evaluations(path: Path, metric: str = RETURN) -> np.ndarray:
    """Return a row per evaluation: `AXES`, the metric and the normalised return. NaN marks a gap."""
    return _table(read_records(path, json.dumps(metric)), metric)


def _table(records: Iterable[dict[str, Any]], metric: str) -> np.ndarray:
    columns = (*AXES, metric, "eval/normalized")
    rows = [[number(record.get(key)) for key in columns] for record in records]
    return np.array(rows, float).reshape(-1, len(columns))


def read_records(path: Path, text: str) -> Iterator[dict[str, Any]]:
    """Yield the records of the run's metrics.jsonl whose line holds this text."""
    sought = text.encode()
    with suppress(OSError), open(path / "metrics.jsonl", "rb") as lines:
        for line in lines:
            if sought in line:  # most lines are episodes, and parsing is what costs
                with suppress(ValueError, RecursionError):  # torn by a kill, or being written
                    if isinstance(record := json.loads(line), dict):
                        yield record


def _read(path: Path, configs: dict[str, dict[str, Any]]) -> Run:
    summary = RunFolder(path).read_summary()
    status = str(summary.get("status", "not started"))
    config = _read_config(path / "config.yaml", configs)
    # A value that names the run's own folder, as a callback's may, must not make it another experiment.
    config |= dict(keys_mentioning_folder(config, RunFolder(path).job_dir()))
    if population := Population.of(path, summary):
        config |= population.config_values()
    metric, error = str(config.get("evaluation.score", RETURN)), summary.get("error")
    latest = {metric: summary.get("score"), RETURN: summary.get("eval_return")}
    latest["eval/normalized"] = summary.get("eval_normalized")
    if status != "finished":  # the summary of a live or killed run lags behind
        for record in read_records(path, json.dumps(metric)):
            latest = record
    unsupported = status == "finished" and latest[metric] is None and summary.get("score_doubts")
    return Run(
        path=path,
        config=config,
        status=status,
        eval_return=number(latest.get(RETURN)),
        eval_normalized=number(latest.get("eval/normalized")),
        error=str(error) if error else None,
        metric=metric,
        other_score=number(latest.get(metric)),
        doubted=bool(summary.get("score_doubts")),
        diverged=bool(summary.get("diverged") if status == "failed" else unsupported),
        variants=_variants(path) if any(key.startswith("evaluation.variants.") for key in config) else {},
        population=population,
    )


def _variants(path: Path) -> dict[str, float]:
    """Return the run's latest return on each variant, which its summary does not hold."""
    return {
        match[1]: value
        for record in read_records(path, '"eval/')
        for key in record
        if (match := _VARIANT.fullmatch(key)) and (value := number(record[key])) is not None
    }


def _read_config(file: Path, known: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Read a config by dotted key. Parsing is slow, so files that differ only in seed are parsed once."""
    text = read_text(file)
    seed = _SEED_LINE.search(text)
    rest = _SEED_LINE.sub("seed: 0", text, count=1)
    if rest not in known:
        config = read_yaml(file)
        if not isinstance(config, dict) or not isinstance(config.get("agent"), dict):
            raise InputError(f"{file} is not a run's config: it has no `agent` section.")
        config = with_defaults(migrate.config(config, file))
        known[rest] = dict(_flatten(_with_fingerprints(config, config.pop("variables") or {})))
    return known[rest] | ({"seed": int(seed[1])} if seed else {})


def _with_fingerprints(value: Any, variables: dict[str, Any]) -> Any:
    """Append an environment variable's fingerprint to each use of it, so that other values differ."""
    if isinstance(value, dict):
        return {name: _with_fingerprints(item, variables) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_fingerprints(item, variables) for item in value]
    names = REFERENCE.findall(value) if isinstance(value, str) else []
    marks = [f" #{variables[name]}" for name in names if variables.get(name) not in (None, ANY_VALUE)]
    return value + "".join(marks) if marks else value


def number(value: Any) -> float | None:
    """Return a record's value if it is a finite number, and otherwise None."""
    return float(value) if isinstance(value, int | float) and abs(value) < math.inf else None


def _flatten(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", canonical(value)


def canonical(value: Any) -> Any:
    """Normalise a config value so that equal settings are written alike, as 1e5 and 100000 are."""
    if isinstance(value, list):
        return [canonical(item) for item in value]
    if isinstance(value, dict):
        return {str(key): canonical(item) for key, item in value.items()}
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return value
    return value if value is None or isinstance(value, int | str) else str(value)
