"""Passes `self.log` values to the members' records, and the members' records to Lightning's callbacks."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch

from border_hydra.agents.core.base import Agent
from border_hydra.runs.state_file import State
from border_hydra.training.clock import Clock
from border_hydra.training.lightning.internals import in_hook
from border_hydra.training.lightning.run_logger import RunLogger, is_number
from border_hydra.training.member import Member


class Logs:
    """Routes logged values between Lightning, which knows one module, and the members of a pack."""

    trainer: pl.Trainer

    def __init__(self, members: list[Member], clock: Clock) -> None:
        self.muted = True  # until the folders are open, and while a resume repeats an epoch's start
        self.author: Member | None = None  # the member whose code is running; None logs for all members
        # By member: the names that it has logged, which it may read back before the pack has their mean.
        self.own_names: defaultdict[int, set[str]] = defaultdict(set)
        self._members, self._clock = members, clock
        self._pending: dict[int, dict[str, float]] = {}  # each member's row that is not yet written
        # By name: each member's value, and the options of `self.log`. Lightning is given the mean.
        self._to_average: dict[str, tuple[dict[int, float], dict[str, Any]]] = {}
        self._logged_at: dict[str, int] = {}  # the last update in which each member logged each name
        self._on_bar = {"eval/return"}
        self._already_recorded = {"epoch"}  # names to ignore when Lightning passes them to `write`

    @contextmanager
    def as_member(self, member: Member | None) -> Iterator[None]:
        """Within the context, logged values belong to this member, or with None to all members."""
        before, self.author = self.author, member
        try:
            yield
        finally:
            self.author = before

    def log(self, agent: Agent, name: str, value: Any, options: dict[str, Any], in_batch: bool) -> None:
        """Handle `self.log`: record the value for its member, and pass it to Lightning for the callbacks.

        Recording it through Lightning's logger would miss steps, and repeat stale values.
        """
        if not is_number(value):  # a torchmetrics Metric, or a mistake for Lightning to name
            return self._log_to_lightning(name, value, options)
        own = next(member for member in self._members if member.agent is agent)
        author = own if own.index else self.author
        number = float(value.detach() if isinstance(value, torch.Tensor) else value)
        on_epoch = in_batch and bool(options.get("on_epoch"))
        on_step = not on_epoch or options.get("on_step") is not False
        step_name, epoch_name = (f"{name}_step", f"{name}_epoch") if on_step and on_epoch else (name, name)
        self._already_recorded |= {name, step_name}
        if on_step:
            passed = options | {"on_step": True, "on_epoch": False} if on_epoch else options
            if author is None or len(self._members) == 1:
                self._log_to_lightning(step_name, number, passed)
            else:
                self._to_average.setdefault(step_name, ({}, passed))[0][author.index] = number
                self.own_names[author.index].add(step_name)
        if on_epoch and options.get("prog_bar"):
            self._on_bar.add(epoch_name)
        recorded = options.get("logger") is not False
        for member in () if self.muted else self._recipients(author):
            member.recorder.latest[name] = member.recorder.latest[step_name] = number
            if on_step and recorded:
                self._pending.setdefault(member.index, {})[step_name] = number
            if on_epoch:  # reduced here, as Lightning's totals are neither saved nor per member
                how = options.get("reduce_fx", "mean")
                how, weight = getattr(how, "__name__", how).lower(), options.get("batch_size") or 1
                member.recorder.over_epoch(epoch_name, number, how, weight, recorded)

    def end_epoch(self) -> None:
        """Record what was logged with `on_epoch`, and publish it with the latest episodes' metrics."""
        members = self._recipients(None)
        rows = [member.recorder.end_epoch() for member in members]
        self.publish(rows + [_latest_episode(member) for member in members])
        metrics = self.trainer.callback_metrics
        for name in {name for row in rows for name in row if name.endswith("_epoch")}:
            metrics[name.removesuffix("_epoch")] = metrics[name]

    def log_means(self) -> None:
        """Give Lightning the mean over the members of each value that their own code has logged."""
        while self._to_average:
            name, (values, options) = self._to_average.popitem()
            self._log_to_lightning(name, statistics.fmean(values.values()), options)

    def flush(self, thin: bool = False) -> None:
        """Write the pending rows. With `thin`, a name logged at every update follows `log_every_n_steps`."""
        if self._to_average:
            self.log_means()
        if not self._pending:
            return
        pending, self._pending = self._pending, {}
        for member in self._recipients(None):
            row = pending.get(member.index, {})
            if row := self._thinned(member, row) if thin else row:
                member.recorder.write(row)

    def _thinned(self, member: Member, row: dict[str, float]) -> dict[str, float]:
        now, every = self._clock.updates, self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        keys = {name: f"{member.index}:{name}" if member.index else name for name in row}
        if not every or now % every:
            row = {name: value for name, value in row.items() if self._logged_at.get(keys[name]) != now - 1}
        self._logged_at |= dict.fromkeys(keys.values(), now)
        return row

    def write(self, values: Mapping[str, float]) -> None:
        """Record the values that a callback gave to `trainer.logger`."""
        row = {name: value for name, value in values.items() if name not in self._already_recorded}
        if row and not self.muted:
            for member in self._recipients(self.author):
                member.recorder.write(row)

    def publish(self, rows: Iterable[Mapping[str, float]]) -> None:
        """Give the mean of the members' rows to callbacks, progress bars and the user's own loggers."""
        by_name: dict[str, list[float]] = {}
        for row in rows:
            for name, value in row.items():
                by_name.setdefault(name, []).append(value)
        means = {name: sum(values) / len(values) for name, values in by_name.items()}
        self.trainer.callback_metrics.update({name: torch.tensor(mean) for name, mean in means.items()})
        self.trainer.progress_bar_metrics.update({name: means[name] for name in self._on_bar & means.keys()})
        for logger in self.trainer.loggers if means else ():
            if type(logger) is not RunLogger:
                step = max(self._clock.updates - 1, 0)  # as Lightning counts, so that the rows line up
                logger.log_metrics(means | {"env_steps": self._clock.env_steps}, step=step)

    @contextmanager
    def leaving(self, member: Member) -> Iterator[None]:
        """Write a member's last records. Within the context, callbacks find them among the metrics."""
        recorder, metrics = member.recorder, self.trainer.callback_metrics
        reduced, flushed = recorder.end_epoch(), recorder.flush(member.rates(), closing=True)
        final = _latest_episode(member) | recorder.evaluation | reduced | flushed
        final |= {name.removesuffix("_epoch"): value for name, value in reduced.items()}
        before = {name: metrics[name] for name in final if name in metrics}
        metrics.update({name: torch.tensor(value) for name, value in final.items()})
        try:
            yield
        finally:
            for name in final:
                metrics.pop(name, None)
            metrics.update(before)

    def state_dict(self) -> State:
        metrics = {name: float(v) for name, v in self.trainer.callback_metrics.items() if is_number(v)}
        return {"logged_at": self._logged_at, "callback_metrics": metrics}

    def load_state_dict(self, state: State) -> None:
        self._logged_at = dict(state["logged_at"])
        self.trainer.callback_metrics.update(
            {n: torch.tensor(v) for n, v in state["callback_metrics"].items()}
        )

    def _recipients(self, author: Member | None) -> list[Member]:
        """Return the running members whose records get what this author logs."""
        return [member for member in ([author] if author else self._members) if member.status == "running"]

    def _log_to_lightning(self, name: str, value: Any, options: dict[str, Any]) -> None:
        module = self._members[0].agent
        if in_hook(module) or not is_number(value):
            options = options | {"batch_size": options.get("batch_size") or 1}  # it cannot infer one
            pl.LightningModule.log(module, name, value, **options)
        else:  # between batches, where Lightning takes no logs
            self.publish([{name: value}])


def _latest_episode(member: Member) -> dict[str, float]:
    return {name: value for name, value in member.recorder.latest.items() if name.startswith("episode/")}
