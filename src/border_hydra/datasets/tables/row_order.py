"""Putting a log's rows in order: episode by episode, and step by step within each."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from border_hydra.datasets.tables.columns import Column
from border_hydra.datasets.tables.step_columns import StepColumns
from border_hydra.datasets.tables.text import NO_VALUE, Text, natural_key

log = logging.getLogger("border_hydra")


@dataclass(frozen=True)
class RowOrder:
    """The permutation that sorts a file's rows, and where episodes end once they are sorted.

    A closing row holds only an episode's last observation. It is sorted with the others, but is no step.
    """

    places: np.ndarray | None = None  # where each of the file's rows goes; None if it stays
    last: np.ndarray | None = None  # the steps that end an episode, if ids tell
    times: np.ndarray | None = None  # of the steps
    closing: np.ndarray | None = None  # flags among the sorted rows

    def steps(self, values: np.ndarray) -> np.ndarray:
        """Sort a column, and leave out the closing rows."""
        values = _sorted(values, self.places)
        return values if self.closing is None else values[~self.closing]

    def flags(self, values: np.ndarray) -> np.ndarray:
        """Sort a column of flags. That of a closing row goes to the step before."""
        values = _sorted(values, self.places)
        return values if self.closing is None else _with_closing(values, self.closing)

    def file_row(self, step: int) -> int:
        row = step if self.closing is None else int(np.flatnonzero(~self.closing)[step])
        return row if self.places is None else int(np.argmax(self.places == row))


def row_order(columns: StepColumns) -> RowOrder:
    """Sort rows by episode id and step. Without steps, gather each episode's rows in the file's order."""
    episode, step, closing = columns.get("episode"), columns.get("step"), columns.closing
    ids = None if episode is None else _sort_keys(episode)
    times = keys = order = None
    if step is not None:
        times = keys = _sort_keys(step)
        if closing is not None:  # one with no step of its own has that of the row above
            keys = 2 * _small_ranks(times) + closing
            keys[columns.undated & (ids is not None)] = keys.max() + 1
        order = _order_by_time(np.zeros(len(keys), np.int8) if ids is None else ids, keys, step, episode)
    elif episode is not None and ids is not None:
        order = _order_by_episode(ids, episode)
    places = None
    if order is not None:
        places = np.empty(len(order), np.int32 if len(order) < 2**31 else np.int64)
        places[order] = np.arange(len(order), dtype=places.dtype)
    last = None if ids is None else np.append(np.diff(_sorted(ids, places)) != 0, True)
    result = RowOrder(places, closing=None if closing is None else _sorted(closing, places))
    if result.closing is not None:
        misplaced = result.closing & np.append(True, result.closing[:-1])
        if last is not None:
            misplaced |= result.closing & (~last | np.roll(last, 1))
            last = _with_closing(last, result.closing)
        if misplaced.any():
            raise columns["action"].error(NO_VALUE, RowOrder(places).file_row(int(misplaced.argmax())))
    return replace(result, last=last, times=None if times is None else result.steps(times))


def _sorted(values: np.ndarray, places: np.ndarray | None) -> np.ndarray:
    if places is None:
        return values
    result = np.empty_like(values)
    result[places] = values
    return result


def _with_closing(flags: np.ndarray, closing: np.ndarray) -> np.ndarray:
    return (flags | np.append((flags & closing)[1:], False))[~closing]


def _sort_keys(column: Column) -> np.ndarray:
    """Convert a column of numbers, text or times to numbers that sort in the same order."""
    values = column.values
    if isinstance(values, Text):
        ranks = {label: rank for rank, label in enumerate(sorted(values.labels, key=natural_key))}
        values = values.map(ranks.get, np.int32)
    elif not column.parts() and values.dtype.kind in "mM":
        if (gaps := np.isnat(values)).any():
            raise column.error(NO_VALUE, int(gaps.argmax()))
        values = values.view(np.int64)
    return Column(column.where, column.name, values, column.place).scalars()


def _order_by_time(
    ids: np.ndarray, times: np.ndarray, step: Column, episode: Column | None
) -> np.ndarray | None:
    """Return the order that sorts rows by episode and time, or None if they are sorted. Ties are refused."""
    if ((ids[1:] > ids[:-1]) | ((ids[1:] == ids[:-1]) & (times[1:] > times[:-1]))).all():
        return None
    # One key sorts several times faster than np.lexsort does two.
    key, within = _small_ranks(ids), _small_ranks(times)
    key *= within.max() + 1
    key += within
    del within
    order = key.argsort()
    key = key[order]
    if (tied := key[1:] == key[:-1]).any():
        first, second = sorted(order[tied.argmax() :][:2].tolist())
        where, row = step.location(first)
        if episode is None:
            fix = "Name the episodes' ids with dataset.columns.episode=NAME"
        elif where != step.location(second)[0]:
            fix = "If each file counts its own episodes, list the files: dataset.source=[A,B,...]"
        else:
            fix = "Remove one of the two, or give dataset.columns.step a column that tells them apart"
        raise step.error(f"repeats the step of {where}, {row}, in the same episode. {fix}.", second)
    return order


def _small_ranks(values: np.ndarray) -> np.ndarray:
    """Map values to integers from 0, in the same order, and so small that a product of two fits in int64."""
    if values.dtype.kind in "iu" and values.max() < 2**63 and int(values.max()) - int(values.min()) < 2**31:
        return np.subtract(values, values.min(), dtype=np.int64, casting="unsafe")
    order = values.argsort()
    rises = np.empty(len(values), bool)
    rises[0], rises[1:] = False, np.diff(values[order]) != 0
    counted = np.empty(len(values), np.int64)
    counted[order] = rises.cumsum(dtype=np.uint32)
    return counted


def _order_by_episode(ids: np.ndarray, episode: Column) -> np.ndarray | None:
    """Return the order that brings each episode's rows together, or None if they are together."""
    starts = np.flatnonzero(np.append(True, ids[1:] != ids[:-1]))
    _, first, which = np.unique(ids[starts], return_index=True, return_inverse=True)
    if len(first) == len(starts):
        return None
    again = int(starts[np.argmax(first[which] != np.arange(len(starts)))])
    problem = (
        "goes back to an earlier episode. The rows of an id are taken for one episode, in the order that "
        "they have. If that is not their order in time, set dataset.columns.step."
    )
    log.warning("%s", episode.error(problem, again))
    return np.repeat(first[which], np.diff(starts, append=len(ids))).argsort(kind="stable")
