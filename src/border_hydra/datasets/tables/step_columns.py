"""Opening a file, a folder or a DataFrame as columns with a row for each step, looked up by role."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from border_hydra.config.run import ColumnsConfig, DatasetConfig
from border_hydra.datasets.formats.in_memory import InMemory
from border_hydra.datasets.formats.registry import open_table
from border_hydra.datasets.tables import layouts, text
from border_hydra.datasets.tables.closing_rows import Readers, closing_rows, with_closing_rows_filled
from border_hydra.datasets.tables.column_names import (
    ORDERING,
    NamesByRole,
    choose_columns,
    configured_columns,
    header_test,
    unread_warnings,
)
from border_hydra.datasets.tables.columns import Column
from border_hydra.datasets.tables.table import Table
from border_hydra.datasets.tables.times import as_times
from border_hydra.errors import InputError

TableSource = Path | InMemory

# How text is parsed in each role. The other roles are flags.
_PARSERS: dict[str, Callable[[text.Text, text.RowError], object]] = {
    **dict.fromkeys(("obs", "next_obs", "action"), text.as_values),
    "reward": text.as_numbers,
    "episode": text.as_episodes,
    "step": as_times,
    "propensity": text.as_numbers,
}


@dataclass(frozen=True)
class StepColumns:
    """A table's columns by role, as in `columns["reward"]`. Each is read on demand, to save memory."""

    where: str
    readers: Mapping[str, Callable[[], Column]]
    obs_names: tuple[str, ...]  # as the user knows them, if the observation is made of named columns
    notes: list[str]  # warnings, logged when the data is loaded but not when its spaces are inferred
    has_ids: bool  # whether episodes are told apart by more than the file that they are in
    has_rewards: bool  # if not, they read as 0
    closing: np.ndarray | None  # flags the rows that hold only an episode's last observation, if any do
    undated: np.ndarray  # flags those of them that have no step

    def __contains__(self, role: str) -> bool:
        return role in self.readers

    def __getitem__(self, role: str) -> Column:
        return parse_text(self.readers[role](), role)

    def get(self, role: str) -> Column | None:
        return self[role] if role in self.readers else None


@contextmanager
def open_step_columns(source: TableSource, dataset: DatasetConfig, cloning: bool) -> Iterator[StepColumns]:
    """Open a source, choose the column for each role, and bring them all to a row for each step."""
    config = dataset.columns
    choose = partial(choose_columns, config=config, needs_rewards=not cloning)
    with (
        nullcontext(source.table())
        if isinstance(source, InMemory)
        else open_table(source, header_test(config)) as table
    ):
        groups = layouts.episode_groups(table, config)
        chosen = choose(groups[0] if groups else table)
        notes = unread_warnings(groups[0] if groups else table, chosen)
        readers: Readers
        by_file = len(table.file_rows) > 1 and "episode" not in chosen
        closing, undated = None, np.zeros(0, bool)
        if table.row_per_step:
            readers = {role: partial(_column, table, role, names) for role, names in chosen.items()}
            readers.setdefault("reward", partial(_no_rewards, readers["action"], 1))
            if by_file:
                readers["episode"] = partial(_file_numbers, table)
            elif len(table.file_rows) > 1 and "step" not in chosen:
                notes += _shared_id_warnings(table, readers["episode"]())
            if (closing := closing_rows(readers)) is not None:
                undated = closing & ("step" in readers and text.missing_rows(readers["step"]().values))
                readers = with_closing_rows_filled(readers, closing)
        else:
            if groups:
                episodes = [_columns(group, _without_ordering(choose(group), config), 1) for group in groups]
                columns = layouts.from_groups(table.where, episodes, dataset.episode_ends == "guess")
            else:
                columns = layouts.by_step(table, _columns(table, chosen, 2), notes)
            _check_lengths(columns)
            readers = {role: partial(replace, column) for role, column in columns.items()}
        obs = configured_columns(config).get("obs") or (chosen["obs"] if len(chosen["obs"]) > 1 else ())
        obs = _keys(obs, table)
        for role in readers.keys() & {"obs", "next_obs"}:
            readers[role] = partial(_read_with_keys, readers[role], obs)
        readers["action"] = partial(
            _read_with_keys, readers["action"], configured_columns(config).get("action", chosen["action"])
        )
        has_ids = bool(readers.keys() & {"episode", "start"}) and not by_file
        yield StepColumns(table.where, readers, obs, notes, has_ids, "reward" in chosen, closing, undated)


def parse_text(column: Column, role: str) -> Column:
    """Convert any text in the column to what its role needs: numbers, flags, times or categories."""
    if isinstance(column.values, dict):
        parts = zip(column.values, column.parts().values(), strict=True)
        return replace(column, values={key: parse_text(part, role).values for key, part in parts})
    values = column.values
    if isinstance(values, np.ndarray) and values.dtype.kind in "US" and values.shape:
        values = text.Text.of(values)
    if not isinstance(values, text.Text):
        return column
    return replace(column, values=_PARSERS.get(role, text.as_flags)(values, column.error))


def _read_with_keys(read: Callable[[], Column], names: tuple[str, ...]) -> Column:
    """Read a column, and key its listed parts by `names`, so that `obs` and `next_obs` have the same keys."""
    column = read()
    if not column.listed:
        return column
    if len(column.listed) != len(names):
        raise column.error(f"has {len(column.listed)} columns, but the observation has {len(names) or 1}.")
    return replace(column, values=dict(zip(names, column.values.values(), strict=True)))


def _column(table: Table, role: str, names: tuple[str, ...]) -> Column:
    values = {name: table.read_nested(name, role == "episode") for name in names}
    if table.row_per_step and not len(Column(table.where, names[0], values[names[0]])):
        raise InputError(f"{table.where} has no rows. Give a table with at least one transition.")
    if len(names) == 1:
        return Column(table.where, names[0], values[names[0]], table.place)
    shown = names if len(names) < 5 else (*names[:2], "...", names[-1])
    return Column(table.where, ", ".join(shown), values, table.place, listed=names)


def _columns(table: Table, chosen: NamesByRole, most_axes: int) -> layouts.Columns:
    columns = {role: _column(table, role, names) for role, names in chosen.items()}
    if "reward" not in columns:
        columns["reward"] = _no_rewards(lambda: columns["action"], most_axes)
    return columns


def _no_rewards(read_actions: Callable[[], Column], most_axes: int) -> Column:
    """Return a reward of 0 for each action. With two axes, those may lead with (episodes, steps)."""
    actions = next(read_actions().leaves())
    shape = actions.values.shape
    return replace(actions, values=np.zeros(shape[: most_axes if len(shape) > 2 else 1], np.float32))


def _keys(names: tuple[str, ...], table: Table) -> tuple[str, ...]:
    """Return what a policy calls these columns. The array obs/camera is the observation's key `camera`."""
    keys = tuple(name if table.row_per_step else name.rpartition("/")[2] for name in names)
    return keys if len(set(keys)) == len(keys) else names


def _without_ordering(chosen: NamesByRole, config: ColumnsConfig) -> NamesByRole:
    """Drop the columns that order rows, unless the config names them: a group is one episode, in order."""
    return {
        role: names
        for role, names in chosen.items()
        if role not in ORDERING or role in configured_columns(config)
    }


def _file_numbers(table: Table) -> Column:
    numbers = np.repeat(np.arange(len(table.file_rows), dtype=np.int32), table.file_rows)
    return Column(table.where, "file", numbers, table.place)


def _shared_id_warnings(table: Table, episode: Column) -> list[str]:
    """Return a warning if an episode id carries on from the end of one file into the next."""
    ids = episode.values.codes if isinstance(episode.values, text.Text) else episode.values
    problem = (
        "goes on with the episode of the file before. If each file counts its own episodes, list the "
        "files: dataset.source=[A,B,...]."
    )
    starts = np.cumsum(table.file_rows[:-1]).tolist()
    return [str(episode.error(problem, row)) for row in starts if np.array_equal(ids[row], ids[row - 1])][:1]


def _check_lengths(columns: layouts.Columns) -> None:
    obs = columns["obs"]
    for column in columns.values():
        column.check_length(len(obs), f"'{obs.name}' has {len(obs)}")
    if len(obs) == 0:
        raise obs.error("has no rows. Give a file with at least one transition.")
