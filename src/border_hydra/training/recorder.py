"""One member's records: what it writes to its folder and sends to its tracker."""

import math
import statistics
from collections.abc import Callable, Collection
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from border_hydra.config.score import RETURN, sign_of
from border_hydra.runs.atomic import remove_folder
from border_hydra.runs.folder import RunFolder
from border_hydra.runs.metrics import MetricsFile
from border_hydra.runs.state_file import State
from border_hydra.runs.trackers import Tracker
from border_hydra.training.clock import Clock

_AGGREGATES: dict[str, Any] = {"min": min, "max": max, "mean": np.mean, "median": statistics.median}


class Recorder:
    """Writes a member's metrics, summary and best weights, and passes metrics on to its tracker."""

    def __init__(
        self,
        folder: RunFolder,
        tracker: Tracker,
        clock: Clock,
        facts: dict[str, Any],
        state: State | None,
        metric: str,
        weight_files: Collection[str],
    ) -> None:
        """Take the folder back to `state`, or to its start. `facts` are the summary's unchanging fields."""
        self.folder = folder
        self.tracker = tracker
        self.facts = facts
        self._clock, self._metric, self._weight_files = clock, metric, weight_files
        state = state or {}
        self._metrics = MetricsFile(folder.path, state.get("metrics_bytes", 0))
        self._gathered: dict[str, list[float]] = state.get("gathered", {})
        # For each figure of the episodes that await one record: their count, sum, least and greatest value.
        self._pooled: dict[str, list[float]] = state.get("pooled", {})
        self._over_epoch: dict[str, tuple[float, float, bool]] = state.get("over_epoch", {})
        self.latest: dict[str, float] = state.get("latest", {})  # of all that was recorded or logged
        self.evaluation: dict[str, float] = state.get("evaluation", {})
        self.why_no_score: str | None = state.get("why_no_score")  # as the latest evaluation gave no estimate
        self.best_return: float | None = state.get("best_return")
        self._best_score: float | None = state.get("best_score")
        self.episode_return: float | None = None
        self._best_files = {Path(name).name: np.array(data) for name, data in state.get("best", {}).items()}
        if self._best_files:
            folder.write_weights("best", self._write_best_files, weight_files)
        else:
            remove_folder(folder.path / "best", weight_files)

    def write(self, values: dict[str, float]) -> None:
        """Write one record at once."""
        self._write_row(self._clock.stamp() | {name: float(value) for name, value in values.items()})

    def _write_row(self, row: dict[str, float]) -> None:
        self.latest |= row
        self._metrics.append(row)
        self.tracker.log(row)

    def gather(self, values: dict[str, float]) -> None:
        """Keep values until the next flush."""
        for name, value in values.items():
            self._gathered.setdefault(name, []).append(float(value))

    def over_epoch(self, name: str, value: float, how: str, weight: float, recorded: bool) -> None:
        """Take the mean, sum, min or max of a value until the epoch ends."""
        total, divisor, _ = self._over_epoch.get(name, (value if how in ("min", "max") else 0.0, 0.0, True))
        if how in ("min", "max"):
            total, divisor = _AGGREGATES[how](total, value), 1.0
        elif how == "sum":
            total, divisor = total + value, 1.0
        else:
            total, divisor = total + weight * value, divisor + weight
        self._over_epoch[name] = total, divisor, recorded

    def end_epoch(self) -> dict[str, float]:
        """Write and return the values that `over_epoch` has reduced."""
        totals, self._over_epoch = self._over_epoch, {}
        values = {name: total / divisor for name, (total, divisor, _) in totals.items()}
        self.latest |= values | {name.removesuffix("_epoch"): value for name, value in values.items()}
        if row := {name: value for name, value in values.items() if totals[name][2]}:
            self.write(row)
        return values

    def flush(self, beside: dict[str, float], closing: bool) -> dict[str, float]:
        """Write and return the min, max, mean and median of each gathered value.

        The values `beside` join that row. A `closing` flush never writes those alone, and writes any pooled
        episodes too.
        """
        if closing:
            self.write_pooled_episodes(self._clock.env_steps)
        gathered, self._gathered = self._gathered, {}
        row = {
            f"{name}/{how}": aggregate(values)
            for name, values in gathered.items()
            for how, aggregate in _AGGREGATES.items()
        }
        row |= beside if row or not closing else {}
        if row:
            self.write(row)
        return row

    def episode(self, episode: dict[str, float], env_steps: int) -> None:
        """Record a training episode that ended at that env step."""
        self.episode_return = episode["return"]
        values = {f"episode/{name}": value for name, value in episode.items()}
        self._write_row(self._clock.stamp() | {"env_steps": env_steps} | values)

    def pool_episodes(self, episodes: Collection[dict[str, float]]) -> None:
        """Keep training episodes for one record of them all."""
        for name in dict.fromkeys(chain.from_iterable(episodes)):
            values = [episode[name] for episode in episodes if name in episode]
            count, total, least, most = self._pooled.get(name, (0, 0.0, values[0], values[0]))
            self._pooled[name] = [
                count + len(values),
                sum(values, total),
                min(least, *values),
                max(most, *values),
            ]

    def write_pooled_episodes(self, env_steps: int) -> None:
        """Record the mean of each of their figures, their count and the range of their returns."""
        pooled, self._pooled = self._pooled, {}
        if pooled:
            count, _, least, most = pooled["return"]
            means = {name: total / size for name, (size, total, *_) in pooled.items()}
            self.episode(means | {"count": float(count), "return_min": least, "return_max": most}, env_steps)

    def evaluated(self, values: dict[str, float], save_weights: Callable[[str], None]) -> None:
        """Record an evaluation, and keep the weights if they are the best so far."""
        self.evaluation = values
        self.write(values)
        if _improves(values, RETURN, self.best_return):
            self.best_return = values[RETURN]
        if _improves(values, self._metric, self._best_score):
            save_weights("best")
            self._best_score = values[self._metric]
            files = sorted((self.folder.path / "best").iterdir())
            self._best_files = {
                file.name: np.fromfile(file, np.uint8) for file in files if file.name in self._weight_files
            }
        self.write_summary("running")

    def summary(self, status: str) -> dict[str, Any]:
        return {
            "status": "finished" if status == "stopped" else status,
            "stopped_early": status in ("stopped", "pruned"),
            "opt_steps": self._clock.opt_steps,
            "env_steps": self._clock.env_steps,
            "eval_return": self.evaluation.get("eval/return"),
            "best_eval_return": self.best_return,
            "eval_normalized": self.evaluation.get("eval/normalized"),
            **self._other_score(),
            "timings": self._clock.timings(),
            **self.facts,
            "tracker": self.tracker.state(),
        }

    def _other_score(self) -> dict[str, Any]:
        if self._metric == RETURN:
            return {}
        return {
            "score_metric": self._metric,
            "score": self.evaluation.get(self._metric),
            "best_score": self._best_score,
            "score_doubts": [self.why_no_score] if self.why_no_score else [],
        }

    def write_summary(self, status: str) -> None:
        self.folder.write_summary(self.summary(status))

    def state_dict(self) -> State:
        self._metrics.sync()  # a checkpoint must not count lines that a power cut could still take
        return {
            "metrics_bytes": self._metrics.size,
            "gathered": self._gathered,
            "pooled": self._pooled,
            "latest": self.latest,
            "over_epoch": self._over_epoch,
            "evaluation": self.evaluation,
            "why_no_score": self.why_no_score,
            "best_return": self.best_return,
            "best_score": self._best_score,
            "best": self._best_files,
        }

    def close(self) -> None:
        self._metrics.close()

    def _write_best_files(self, folder: Path) -> None:
        for name, data in self._best_files.items():
            (folder / name).write_bytes(data.data)


def _improves(values: dict[str, float], metric: str, best: float | None) -> bool:
    score = values.get(metric, math.nan)
    return not math.isnan(score) and (best is None or sign_of(metric) * (score - best) > 0)
