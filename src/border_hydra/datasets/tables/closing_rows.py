"""Rows that close an episode with its last observation, and have no action or reward."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from border_hydra.datasets.tables.column_names import FLAGS
from border_hydra.datasets.tables.columns import Column
from border_hydra.datasets.tables.text import Text, missing_rows, take_rows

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
    return closing if closing.any() else None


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
    return replace(column, values=take_rows(column.values, np.where(empty, rows, np.arange(len(empty)))))
