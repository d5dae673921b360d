"""Putting a log's rows in order: episode by episode, and step by step within each."""

import logging
from dataclasses import dataclass

import numpy as np

from border_hydra.datasets.tables.columns import Column
from border_hydra.datasets.tables.text import NO_VALUE, Text, natural_key

log = logging.getLogger("border_hydra")


@dataclass(frozen=True)
class RowOrder:
    """The permutation that sorts a file's rows, and where episodes end once they are sorted."""

    places: np.ndarray | None = None  # where each of the file's rows goes; None if it stays
    last: np.ndarray | None = None  # in the new order, the rows that end an episode, if ids tell

    def sorted(self, values: np.ndarray) -> np.ndarray:
        if self.places is None:
            return values
        result = np.empty_like(values)
        result[self.places] = values
        return result

    def file_row(self, row: int) -> int:
        return row if self.places is None else int(np.argmax(self.places == row))


def row_order(episode: Column | None, step: Column | None) -> RowOrder:
    """Sort rows by episode id and step. Without steps, gather each episode's rows in the file's order."""
    if step is not None:
        times = _sort_keys(step)
        ids = np.zeros(len(times), np.int8) if episode is None else _sort_keys(episode)
        order = _order_by_time(ids, times, step, episode)
    elif episode is not None:
        ids = _sort_keys(episode)
        order = _order_by_episode(ids, episode)
    else:
        return RowOrder()
    places = None
    if order is not None:
        ids, places = ids[order], np.empty(len(order), np.int32 if len(order) < 2**31 else np.int64)
        places[order] = np.arange(len(order), dtype=places.dtype)
    result = RowOrder(places, np.append(ids[1:] != ids[:-1], True))
    if step is not None and step.values.dtype.kind in "iu":
        _warn_of_gaps(step, times, result)
    return result if episode is not None else RowOrder(places)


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


def _warn_of_gaps(step: Column, times: np.ndarray, order: RowOrder) -> None:
    """Warn if a step counter skips values. One that mostly skips is taken for a time, which may be uneven."""
    assert order.last is not None
    inner = ~order.last[:-1]
    gaps = (np.diff(order.sorted(times)) != 1) & inner
    if 0 < (count := np.count_nonzero(gaps)) < np.count_nonzero(inner) / 2:
        problem = (
            f"skips a step ({count} such in all). The row is taken to follow the one before it. If rows were "
            "lost, restore them, or begin a new episode there."
        )
        log.warning("%s", step.error(problem, order.file_row(int(gaps.argmax()) + 1)))
