"""What a resume may change in a run's config."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from border_hydra.config.budget import parse_trainer
from border_hydra.config.compose.composer import apply_overrides
from border_hydra.config.compose.raw import Raw, value_at, with_value
from border_hydra.config.schema import marks, with_defaults
from border_hydra.errors import InputError


def overridden(raw: Raw, overrides: Sequence[str]) -> Raw:
    if not overrides:
        return raw
    new = apply_overrides(raw, list(overrides))
    check_changes(raw, new)
    return new


def keeping_warmup(stored: Raw, asked: Raw) -> Raw:
    """A warm-up that followed the budget keeps its length when the budget changes."""
    if value_at(asked, "trainer.warmup_period") is not None:
        return asked
    before, now = (parse_trainer(each).warmup_period for each in (stored, asked))
    return asked if before == now else with_value(asked, "trainer.warmup_period", before)


def with_stored(new: Raw, stored: Raw, keys: Iterable[str]) -> Raw:
    """A copy that has these keys as `stored` does, or lacks them as it does."""
    result = copy.deepcopy(new)
    for key in keys:
        *sections, name = key.split(".")
        ours, theirs = result, stored
        for section in sections:
            ours, theirs = ours.setdefault(section, {}), theirs.get(section) or {}
        if name in theirs:
            ours[name] = theirs[name]
        else:
            ours.pop(name, None)
    return result


def check_changes(stored: Raw, asked: Raw) -> None:
    for key in changed_keys(with_defaults(stored), with_defaults(asked)):
        if not marks(key).get("resumable"):
            raise InputError(
                f"{key} cannot change when a run resumes. Start a new run with `border-hydra rerun`, "
                "adding init.run=RUN to begin from this one's weights."
            )


def changed_keys(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from changed_keys(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    elif old != new:
        yield key
