"""Rows that close an episode with its last observation, and have no action or reward."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from border_hydra.datasets.tables.column_names import FLAGS
from border_hydra.datasets.tables.columns import Column
from border_hydra.datasets.tables.text import Text, as_flags, missing_rows, take_rows

Readers = dict[str, Callable[[], Column]]


def closing_rows(readers: Readers) -> np.ndarray | None:
    """Flag the closing rows, or return None if there are none. Their reward is missing or 0."""
    closing = missing_rows(readers["action"]().values)
    if not closing.any() or closing.all():
        return None
    rewards = readers["reward"]().values
    closing &= missing_rows(rewards) | (
        isinstance(rewards, np.ndarray) and rewards.ndim == 1 and rewards == 0
    )
    return closing if closing.any() and _closes_flagged_ends(readers, closing) else None


def _closes_flagged_ends(readers: Readers, closing: np.ndarray) -> bool:
    """Without ids, only this tells closing rows from steps whose action was left out."""
    roles = [] if "episode" in readers else [role for role in FLAGS if role in readers]
    columns = [_filled(readers[role], role, closing) for role in roles]
    closed = closing | np.roll(closing, -1)
    for column in columns:
        if isinstance(column.values, Text):
            column = replace(column, values=as_flags(column.values, column.error))
        if 2 * np.count_nonzero((flagged := column.flags()) & closed) < np.count_nonzero(flagged):
            return False
    return True


def with_closing_rows_filled(readers: Readers, closing: np.ndarray) -> Readers:
    """Return readers that give the closing rows values, so that only others are refused for a gap."""
    return {
        role: read if role == "obs" else partial(_filled, read, role, closing)
        for role, read in readers.items()
    }


def _filled(read: Callable[[], Column], role: str, closing: np.ndarray) -> Column:
    """Read a column, in which a closing row without a value has that of the step above, or no flag."""
    column = read()
    empty = closing & missing_rows(column.values)
    if role in (*FLAGS, "start") and isinstance(values := column.values, Text):
        filled = Text(np.where(empty, len(values.labels), values.codes), [*values.labels, "0"])
        return replace(column, values=filled.without_unused())
    if role in (*FLAGS, "start"):
        return replace(column, values=np.where(empty, 0, column.values))
    rows = np.maximum.accumulate(np.where(empty, np.argmin(empty), np.arange(len(empty))))
    values = take_rows(column.values, np.where(empty, rows, np.arange(len(empty))))
    return replace(column, values=_whole_numbers(values) if role == "action" else values)


def _whole_numbers(values: Any) -> Any:
    """Return floats as the integers that they were, before a missing one made floats of them."""
    if isinstance(values, dict):
        return {key: _whole_numbers(part) for key, part in values.items()}
    is_float = isinstance(values, np.ndarray) and values.dtype.kind == "f"
    if is_float and (abs(values) < 2**53).all() and (values == values.round()).all():
        return values.astype(np.int64)
    return values
