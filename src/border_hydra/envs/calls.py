"""Calls of the training environments' methods, and the record from which a resume makes them again."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from border_hydra.envs.plain_data import NotData, decode, encode
from border_hydra.errors import InputError, did_you_mean

BEFORE_RESET = -1


class Call(NamedTuple):
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def on(self, layers: Iterable[Any], env: str | None) -> Any:
        """Call the method of the outermost layer that has it."""
        layers = list(layers)
        owner = next((layer for layer in layers if hasattr(layer, self.name)), None)
        if owner is None:
            names = {name for layer in layers for name in dir(layer) if not name.startswith("_")}
            raise InputError(
                f"call_envs: neither {env} nor a wrapper of it has a method {self.name!r}."
                f"{did_you_mean(self.name, names)}"
            )
        if not callable(method := getattr(owner, self.name)):
            raise InputError(f"call_envs: {self.name} of {env} is not a method. Add one that returns it.")
        return method(*self.args, **self.kwargs)

    def encoded(self) -> Any:
        """Return the call as a checkpoint holds it."""
        return encode(tuple(self))


# The calls to make in a replayed episode, by the number of its steps before them, or `BEFORE_RESET`.
Schedule = dict[int, list[Call]]


class CallLog:
    """Keeps every call that some copies have had, and its place in the episodes that they are in."""

    def __init__(self, n_copies: int) -> None:
        self.steps = 0  # that each copy has taken; the owner counts them
        self._calls: list[dict[str, Any]] = []
        self._before_reset = [0] * n_copies  # how many of the calls came before each copy's episode
        self._made = 0  # how many of a loaded log's calls these instances had before it was loaded
        self._loaded = 0  # how many of the calls came from a checkpoint
        self.unsaved: str | None = None  # the name of a call that cannot be made again

    def make(self, call: Call, function: Callable[[Call], list[Any]]) -> list[Any]:
        """Have `function` make the call, and record it."""
        if call.name in ("reset", "step", "close"):
            raise InputError(f"call_envs cannot call {call.name}, since the run would not know of it.")
        try:
            entry = {"call": call.encoded(), "step": self.steps}
        except NotData:
            self.unsaved = call.name
            return function(call)
        results = function(call)
        with suppress(NotData):  # most calls return nothing, and then their count will do
            entry["results"] = encode(results) if any(each is not None for each in results) else len(results)
        self._calls.append(entry)
        return results

    def results_of(self, call: Call) -> list[Any] | None:
        """Return the results that this very call last had before the checkpoint, if they are on record."""
        try:
            text = _text(call.encoded())
        except NotData:
            return None
        return self._loaded_results(lambda old: _text(old) == text)

    def results_like(self, call: Call) -> list[Any]:
        """Answer a call without making it: as it was last answered, or else as its method was."""
        return (
            self.results_of(call)
            or self._loaded_results(lambda old: decode(old)[0] == call.name)
            or [None] * len(self._before_reset)
        )

    def _loaded_results(self, matches: Callable[[Any], bool]) -> list[Any] | None:
        for old in reversed(self._calls[: self._loaded]):
            if "results" in old and matches(old["call"]):
                return [None] * old["results"] if isinstance(old["results"], int) else decode(old["results"])
        return None

    def note_reset(self, copies: Iterable[int]) -> None:
        for copy in copies if self._calls else ():
            self._before_reset[copy] = len(self._calls)

    def schedules(self, lengths: Sequence[int]) -> list[Schedule]:
        """Return the calls that bring each new copy to where the old one was, that far into its episode."""
        schedules: list[Schedule] = [{} for _ in lengths]
        for number, entry in enumerate(self._calls[self._made :], self._made):
            for schedule, length, earlier in zip(schedules, lengths, self._before_reset, strict=True):
                place = BEFORE_RESET if number < earlier else length - (self.steps - entry["step"])
                schedule.setdefault(place, []).append(Call(*decode(entry["call"])))
        return schedules

    def state_dict(self) -> dict[str, Any]:
        """Return entries for the owner's state, or none if there has been no call."""
        if not (self._calls or self.unsaved):
            return {}
        log = {"made": self._calls, "steps": self.steps, "before_reset": self._before_reset}
        return {"calls": log | {"unsaved": self.unsaved}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if log := state.get("calls"):
            self._made, self._calls = len(self._calls), list(log["made"])
            self.steps, self._before_reset = log["steps"], list(log["before_reset"])
            self._loaded, self.unsaved = len(self._calls), log["unsaved"]

    def why_not_repeated(self, otherwise: str) -> str:
        """Return the reason for a resume that was not exact."""
        if self.unsaved:
            return f"call_envs gave {self.unsaved} arguments that are not plain data, so that call is lost"
        return otherwise


def make_again(calls: Iterable[Call], function: Callable[[Call], Any]) -> bool:
    """Make the calls, and return whether all succeeded, as they did the first time."""
    succeeded = True
    for call in calls:
        try:
            function(call)
        except Exception:  # the user's method, which may count on episodes that are not replayed
            succeeded = False
    return succeeded


def _text(encoded: Any) -> str:
    return json.dumps(encoded, sort_keys=True, default=lambda array: array.tolist())
