"""Applies and checks the changes that a resume makes to a run's config."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from border_hydra.config.budget import parse_trainer
from border_hydra.config.compose.composer import apply_overrides
from border_hydra.config.compose.raw import Raw, value_at, with_value
from border_hydra.config.run import BATCHED
from border_hydra.config.schema import marks, with_defaults
from border_hydra.errors import InputError


def apply_resume_overrides(raw: Raw, overrides: Sequence[str]) -> Raw:
    """Apply a resume's overrides to a saved config, and refuse those that a resume cannot make."""
    if not overrides:
        return raw
    new = apply_overrides(raw, list(overrides))
    check_changes(raw, new)
    return new


def keep_warmup(stored: Raw, asked: Raw) -> Raw:
    """Return `asked` with the stored run's warm-up written out, if the new budget would change its length."""
    if value_at(asked, "trainer.warmup_period") is not None:
        return asked
    before, now = (parse_trainer(each).warmup_period for each in (stored, asked))
    return asked if before == now else with_value(asked, "trainer.warmup_period", before)


def with_stored(new: Raw, stored: Raw, keys: Iterable[str]) -> Raw:
    """Return a copy of `new` with these keys taken from `stored`, or removed if `stored` lacks them."""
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
    """Raise `InputError` if the configs differ in a key that may not change on a resume."""
    for key in changed_keys(with_defaults(stored), with_defaults(asked)):
        is_other_simulator = key == "env.vector" and {value_at(c, key) for c in (stored, asked)} & {*BATCHED}
        if is_other_simulator or not marks(key).get("resumable"):
            raise InputError(
                f"{key} cannot change when a run resumes. Start a new run with `border-hydra rerun`, "
                "adding init.run=RUN to begin from this one's weights."
            )


def changed_keys(old: Any, new: Any, key: str = "") -> Iterator[str]:
    """Yield the dotted keys whose values differ. A missing key counts as null."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from changed_keys(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    elif old != new:
        yield key
