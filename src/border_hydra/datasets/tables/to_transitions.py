"""Turning a table with a row for each step into transitions."""

import logging
from pathlib import Path

import numpy as np

from border_hydra.config.run import ColumnsConfig
from border_hydra.datasets.formats.in_memory import InMemory
from border_hydra.datasets.tables.columns import warn_of_dropped_keys
from border_hydra.datasets.tables.episode_ends import TimeLimit, episode_ends
from border_hydra.datasets.tables.row_order import RowOrder, row_order
from border_hydra.datasets.tables.step_columns import StepColumns, open_step_columns, parse_text
from border_hydra.datasets.transitions import Transitions, row_slices
from border_hydra.envs.precision import check_precision, is_large
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError

log = logging.getLogger("border_hydra")


def read_table(
    source: Path | InMemory, config: ColumnsConfig, spaces: Spaces, time_limit: TimeLimit
) -> Transitions:
    """Read a source: sort its rows, find the episodes' ends, encode it, and pair each row with the next."""
    with open_step_columns(source, config) as columns:
        for note in columns.notes:
            log.warning("%s", note)
        order = row_order(columns.get("episode"), columns.get("step"))
        reward = order.sorted(columns["reward"].rewards())
        terminated, ended = episode_ends(columns, order, reward, time_limit)
        obs = _observations(columns, "obs", spaces, order)
        next_obs = _observations(columns, "next_obs", spaces, order) if "next_obs" in columns else None
        action = columns["action"].actions(spaces, order.places)
    del columns, order  # they hold a text file's cells
    if next_obs is not None:
        _mark_jumps(ended, obs, next_obs)
        return Transitions(obs, action, reward, next_obs, terminated, ended)

    next_obs = np.empty_like(obs)
    next_obs[:-1] = obs[1:]
    # Nothing bootstraps from a terminal step, so its own observation can stand in for the missing one.
    np.copyto(next_obs, obs, where=terminated.reshape(-1, *[1] * (obs.ndim - 1)))
    # A step that was cut off needs its successor, and the file does not have it.
    cut_off = ended & ~terminated
    if cut_off.all():
        raise InputError(f"{source}: no row has a successor. Add a 'next_observations' column.")
    if reward[cut_off].any() and not reward[~cut_off].any():
        log.warning(
            f"{source}: every reward lies on the last row of an episode that did not terminate, and such a "
            "row is dropped for lack of a successor. Mark those rows in dataset.columns.terminals."
        )
    ended[:-1] |= cut_off[1:]
    return Transitions(obs, action, reward, next_obs, terminated, ended).compact(~cut_off)


def _observations(columns: StepColumns, role: str, spaces: Spaces, order: RowOrder) -> np.ndarray:
    column = columns.readers[role]().reordered(spaces.columns)
    if role == "obs":
        warn_of_dropped_keys(column, spaces.observation, columns.where)
    column = parse_text(column.restricted_to(spaces.observation), role)
    encoded = column.observations(spaces, order.places)
    for leaf in column.leaves() if role == "obs" and len(column) else ():
        if is_large(leaf.values[:1]) and leaf.name not in _labelled(spaces):
            check_precision(leaf.values[:], f"{columns.where}, column '{leaf.name}'")
    return encoded


def _labelled(spaces: Spaces) -> set[str]:
    """Return the names of the columns that hold categories, whose ids may be large and close together."""
    return {str(leaf.path[-1]) for leaf in spaces.leaves if leaf.categories and leaf.path}


def _mark_jumps(ended: np.ndarray, obs: np.ndarray, next_obs: np.ndarray) -> None:
    """End an episode wherever the next row does not start from this row's next observation."""
    following = obs[1:]
    for block in row_slices(following):
        differs = following[block] != next_obs[block]
        ended[block] |= differs.reshape(len(differs), -1).any(axis=1)
