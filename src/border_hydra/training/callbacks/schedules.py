"""Moving an agent's scalars as `schedules.*` asks."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from torch import Tensor

from border_hydra.agents.core.base import Agent
from border_hydra.agents.core.scalars import unsaved_buffers
from border_hydra.config.compose.raw import Raw, value_at
from border_hydra.config.parse import dotted_keys
from border_hydra.config.run import ScheduleConfig
from border_hydra.config.schema import all_keys, with_defaults
from border_hydra.console import log
from border_hydra.errors import InputError
from border_hydra.training.callbacks.base import RunCallback
from border_hydra.training.member import Member
from border_hydra.training.run import Run
from border_hydra.training.tuned_values import built_with


class _Course(NamedTuple):
    """One of a member's buffers, and the values between which a schedule moves it."""

    buffer: Tensor
    start: float
    end: float
    schedule: ScheduleConfig

    def at(self, share_of_budget: float) -> float:
        done = min(share_of_budget / self.schedule.over, 1.0)
        if self.schedule.kind == "exponential":
            return float(self.start * (self.end / self.start) ** done)
        done = done if self.schedule.kind == "linear" else (1 - math.cos(math.pi * done)) / 2
        return (1 - done) * self.start + done * self.end


class FollowSchedules(RunCallback):
    """After each opt, sets every member's scheduled scalars for the next."""

    def __init__(self, run: Run, raws: list[Raw]) -> None:
        """`raws` are the members' configs as they were composed."""
        super().__init__(run)
        self._opts = max(run.config.planned_opts, 1)
        self._courses = [
            {key: _courses(member, raw, key) for key in member.config.schedules}
            for member, raw in zip(run.members, raws, strict=True)
        ]
        for own in self._courses:  # a checkpoint is loaded later, and has its own values
            for course in chain(*own.values()):
                course.buffer.fill_(course.start)

    def on_train_start(self, *_: Any) -> None:
        lines = [
            _describe(key, schedule, moves=bool(own[key]))
            for member, own in zip(self.run.members, self._courses, strict=True)
            for key, schedule in member.config.schedules.items()
        ]
        for line in dict.fromkeys(lines):
            log.info(line)

    def on_opt_end(self, *_: Any) -> None:
        share = self.run.opt_steps / self._opts
        for member in self.run.live:
            for key, courses in self._courses[member.index].items():
                for course in courses:
                    course.buffer.fill_(course.at(share))
                if courses and self.due(self.config.flush_record_interval):
                    member.recorder.write({f"schedules/{key}": courses[0].at(share)})


def _describe(key: str, schedule: ScheduleConfig, moves: bool) -> str:
    if not moves:
        why = f", as schedules.{key}.rise_only is set" if schedule.rise_only else ""
        return f"{key} keeps its value{why}."
    way = "from its value to {:g}" if schedule.start is None else "from {:g} to its value"
    return f"{key} moves {way.format(schedule.other_end)} over {100 * schedule.over:g}% of the budget."


def _courses(member: Member, raw: Raw, key: str) -> list[_Course]:
    """Find the buffers that a key sets, by building the agent with the key at its other end."""
    schedule = member.config.schedules[key]
    if key.endswith(".lr"):
        raise InputError(f"schedules.{key} is a rate. Set optimizer.schedule and optimizer.final_lr_scale.")

    def scalars_at(value: float) -> dict[str, float]:
        try:
            return _scalars(built_with(member, raw, {key: value}))
        except InputError as error:
            raise InputError(f"schedules.{key}: {error}") from error

    given, is_last = schedule.other_end, schedule.start is None
    configured, other = _scalars(member.agent), scalars_at(given)
    if configured.keys() != other.keys():
        missing = "start from" if is_last else "end at"
        raise InputError(f"schedules.{key} has no value to {missing}. Give one, as in {key}={given}.")
    starts, ends = (configured, other) if is_last else (other, configured)
    # A sweep over one end may include the other, and a third value then shows whether it is a scalar.
    if starts == ends == scalars_at(given / 2 or 0.5):
        raise InputError(
            f"schedules.{key} names nothing that this agent can change in training. It can change "
            f"{', '.join(_scalar_keys(member, raw)) or 'nothing'}. An agent of your own registers a scalar "
            "with self.scalar()."
        )
    courses = [
        _Course(member.agent.get_buffer(name), starts[name], end, schedule)
        for name, end in ends.items()
        if (end > starts[name] if schedule.rise_only else end != starts[name])
    ]
    if schedule.kind == "exponential" and any(each.start * each.end <= 0 for each in courses):
        raise InputError(f"schedules.{key} is exponential, so it cannot reach or pass 0. Use kind=linear.")
    return courses


def _scalar_keys(member: Member, raw: Raw) -> Iterator[str]:
    """Yield the keys whose values reach a scalar of the agent."""
    values, configured = with_defaults(raw), _scalars(member.agent)
    schema: type = type(member.config.agent)  # which may be the user's own
    for key in sorted(all_keys().union(dotted_keys(schema, "agent"))):
        if key.startswith(("agent.", "actor.", "critic.")) and isinstance(
            value := value_at(values, key), float
        ):
            with suppress(InputError, ValueError):  # which an agent may raise at half the value
                if _scalars(built_with(member, raw, {key: value / 2 or 0.5})) != configured:
                    yield key


def _scalars(agent: Agent) -> dict[str, float]:
    buffers = unsaved_buffers(agent).items()
    return {name: each.item() for name, each in buffers if each.ndim == 0 and each.is_floating_point()}
