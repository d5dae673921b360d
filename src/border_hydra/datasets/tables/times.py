"""Parsing the column that orders a log: step numbers, or dates in any order that the column settles."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np

from border_hydra.datasets.tables.text import NUMBER, RowError, Text, as_numbers, check_no_gaps

# With a space for whatever separates the parts.
_DATES = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d"),
    *("%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%d %b %y", "%Y %b %d"),
)
_WITH_CLOCK = re.compile(
    r"(.*?)(?:[\sT,]+(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*([ap]m)?\s*(?:Z|UTC)?)?", re.IGNORECASE
)
_FAR_LONGER = 10  # a reading that spans this many times as long as another has taken days for months or years


def as_times(text: Text, refuse: RowError) -> np.ndarray:
    labels = check_no_gaps(text, refuse).labels
    if any(map(NUMBER.fullmatch, labels)):
        return as_numbers(text, refuse)
    with suppress(ValueError):
        return text.map(_iso_time, "datetime64[us]")
    dates, clocks = zip(*map(_date_and_clock, labels), strict=True)
    days = Text.of(np.array(dates))
    readings = [days.map(lambda day, form=form: _day(day, form), "datetime64[us]") for form in _DATES]  # type: ignore[misc]
    best = min(readings, key=lambda reading: np.isnat(reading).sum())
    if (odd := np.isnat(best)[text.codes]).any():
        label = labels[text.codes[row := int(odd.argmax())]]
        raise refuse(f"holds {label!r}. Write a number, or a time as in 2024-01-31 14:05:00.", row)
    fitting = [each + np.array(clocks, "timedelta64[us]") for each in readings if not np.isnat(each).any()]
    shortest, *others = sorted(fitting, key=np.ptp)
    for other in others:
        if np.ptp(other) < _FAR_LONGER * np.ptp(shortest) and (other.argsort() != shortest.argsort()).any():
            row = int((other != shortest)[text.codes].argmax())
            one, two = (each[text.codes[row]].astype("datetime64[D]") for each in (shortest, other))
            problem = (
                f"holds {labels[text.codes[row]]!r}, which may be {one} or {two}, and no row settles it."
            )
            raise refuse(f"{problem} Write the dates in that form.", row)
    return shortest[text.codes]


def _iso_time(label: str) -> datetime:
    time = datetime.fromisoformat(label)
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time


def _date_and_clock(label: str) -> tuple[str, timedelta]:
    found = _WITH_CLOCK.fullmatch(" ".join(label.split()))
    assert found
    date, hour, minute, second, half = found.groups("")
    hours = int(hour or 0) % 12 + 12 * (half.lower() == "pm") if half else int(hour or 0)
    clock = timedelta(hours=hours, minutes=int(minute or 0), seconds=float(second.replace(",", ".") or 0))
    return re.sub(r"[-/., ]+", " ", date), clock


def _day(date: str, form: str) -> datetime | None:
    try:
        return datetime.strptime(date, form)
    except ValueError:
        return None
