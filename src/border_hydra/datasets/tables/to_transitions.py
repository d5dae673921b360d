"""Turning a table with a row for each step into transitions."""

import logging
from collections.abc import Iterator

import numpy as np

from border_hydra.config.run import DatasetConfig
from border_hydra.datasets.observations import Observations, ObservationStore
from border_hydra.datasets.tables.columns import warn_of_dropped_keys
from border_hydra.datasets.tables.episode_ends import NO_ORDER, TimeLimit, episode_ends
from border_hydra.datasets.tables.row_order import RowOrder, row_order
from border_hydra.datasets.tables.step_columns import StepColumns, TableSource, open_step_columns, parse_text
from border_hydra.datasets.transitions import Transitions
from border_hydra.envs.precision import check_precision, is_large
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError

log = logging.getLogger("border_hydra")


def read_table(
    source: TableSource, config: DatasetConfig, spaces: Spaces, time_limit: TimeLimit, cloning: bool
) -> tuple[Transitions, str | None]:
    """Read a source: sort its rows, encode them, find the episodes' ends, and pair each row with the next.

    `cloning` needs neither rewards nor ends. The second result says what the data lacks for an estimate.
    """
    with open_step_columns(source, config, cloning) as columns:
        for note in columns.notes:
            log.warning("%s", note)
        order = row_order(columns)
        reward = order.steps(columns["reward"].rewards())
        action = columns["action"].actions(spaces, order.places)
        propensity, bad_propensity = _propensity(columns, order, config, spaces)
        count = len(action)
        store = ObservationStore(spaces, count, spare=count * ("next_obs" in columns))
        for places, encoded in _observation_blocks(columns, "obs", spaces, order):
            store.write(places, encoded)
        rows = np.arange(count) if order.closing is None else np.flatnonzero(~order.closing)
        next_rows, jumps = rows + 1, None
        if "next_obs" in columns:
            next_rows = _store_successors(columns, store, spaces, order)[rows]
            jumps = next_rows != rows + 1
        terminated, ended, first, unknown = episode_ends(
            columns, order, reward, jumps, time_limit, config.episode_ends
        )
    if unknown not in (None, NO_ORDER) and not cloning:
        raise InputError(f"{source} {unknown}")
    lacks = unknown if columns.has_rewards else "has no rewards. Name them with dataset.columns.rewards=NAME."
    cut_off = np.zeros_like(ended)
    if jumps is None:
        unfollowed = ended if order.closing is None else ended & ~np.append(order.closing, False)[next_rows]
        # Nothing bootstraps from a terminal step, so its own observation can stand in for the missing one.
        next_rows[unfollowed] -= 1
        cut_off = unfollowed & ~terminated  # such a step needs its successor, and the file does not have it
        _check_cut_off(cut_off, reward, str(source))
    obs, next_obs = Observations(store, rows), Observations(store, next_rows)
    action, ended = action if order.closing is None else action[rows], ended | np.append(cut_off[1:], False)
    data = Transitions(obs, action, reward, next_obs, terminated, ended, first=first, propensity=propensity)
    if cut_off.any():
        data = data.select(~cut_off)
        assert data.first is not None
        data.first[...] = np.diff(first.cumsum()[~cut_off], prepend=0) > 0
    return data, f"{source} {lacks}" if lacks else bad_propensity


def _propensity(
    columns: StepColumns, order: RowOrder, config: DatasetConfig, spaces: Spaces
) -> tuple[np.ndarray | None, str | None]:
    """Return the propensities, or what is wrong with a column that nobody named. Only estimates read it."""
    if "propensity" not in columns:
        return None, None
    try:
        return order.steps(columns["propensity"].probabilities()), None
    except InputError as error:
        if config.columns.propensity:
            raise
        return None, None if spaces.actions.kind == "continuous" else str(error)  # a density may pass 1


def _check_cut_off(cut_off: np.ndarray, reward: np.ndarray, where: str) -> None:
    if cut_off.all():
        raise InputError(
            f"{where}: no row has a successor. Add a 'next_observations' column, or if each row is a "
            "decision of its own, set dataset.episode_ends=every_row."
        )
    if reward[cut_off].any() and not reward[~cut_off].any():
        log.warning(
            f"{where}: every reward lies on the last row of an episode that did not terminate, and such a "
            "row is dropped for lack of a successor. Mark those rows in dataset.columns.terminals."
        )


def _observation_blocks(
    columns: StepColumns, role: str, spaces: Spaces, order: RowOrder
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield blocks of encoded observations, each with its rows' places in the sorted order."""
    column = columns.readers[role]().reordered(spaces.columns)
    if role == "obs":
        warn_of_dropped_keys(column, spaces.observation, columns.where)
    column = parse_text(column.restricted_to(spaces.observation), role)
    for block, encoded in column.observation_blocks(spaces):
        yield np.arange(block.start, block.stop) if order.places is None else order.places[block], encoded
    # The ids of categories may be large and close together.
    labelled = {str(leaf.path[-1]) for leaf in spaces.leaves if leaf.categories and leaf.path}
    for leaf in column.leaves() if role == "obs" else ():
        if leaf.values.dtype.itemsize == 8 and is_large(leaf.values[:1]) and leaf.name not in labelled:
            check_precision(leaf.values[:], f"{columns.where}, column '{leaf.name}'")


def _store_successors(
    columns: StepColumns, store: ObservationStore, spaces: Spaces, order: RowOrder
) -> np.ndarray:
    """Return the store's row for each next observation. Only one that the next row lacks is added."""
    count = store.size
    next_rows = np.arange(1, count + 1)
    for places, encoded in _observation_blocks(columns, "next_obs", spaces, order):
        following = store.read(np.minimum(places + 1, count - 1))
        differs = (following != encoded).reshape(len(places), -1).any(axis=1) | (places == count - 1)
        next_rows[places[differs]] = store.append(encoded[differs])
    return next_rows
