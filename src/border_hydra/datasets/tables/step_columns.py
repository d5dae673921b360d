"""A file, a folder or a DataFrame as columns with a row for each step, by their roles."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from border_hydra.config.run import ColumnsConfig
from border_hydra.datasets.formats.in_memory import InMemory
from border_hydra.datasets.formats.registry import open_table
from border_hydra.datasets.tables import layouts, text
from border_hydra.datasets.tables.column_names import ORDERING, Chosen, choose, given, missing, unread
from border_hydra.datasets.tables.columns import Column
from border_hydra.datasets.tables.table import Table
from border_hydra.errors import InputError

# What text means in each role. Any other is a flag.
_MEANINGS: dict[str, Callable[[text.Text, text.Refusal], object]] = {
    **dict.fromkeys(("obs", "next_obs", "action"), text.as_values),
    "reward": text.as_numbers,
    "episode": text.as_episodes,
    "step": text.as_times,
}


@dataclass(frozen=True)
class StepColumns:
    """A log's column is read when it is asked for, and not kept, so that few are in memory at once."""

    where: str
    readers: Mapping[str, Callable[[], Column]]
    obs_names: tuple[str, ...]  # as the user knows them, if the observation is made of named columns
    notes: list[str]  # warnings, for whoever goes on to read it all
    has_ids: bool  # whether episodes are told apart by more than the file that they are in

    def __contains__(self, role: str) -> bool:
        return role in self.readers

    def __getitem__(self, role: str) -> Column:
        return interpreted(self.readers[role](), role)

    def get(self, role: str) -> Column | None:
        return interpreted(self.readers[role](), role) if role in self.readers else None


@contextmanager
def open_step_columns(source: Path | InMemory, config: ColumnsConfig) -> Iterator[StepColumns]:
    with nullcontext(source.table()) if isinstance(source, InMemory) else open_table(source) as table:
        groups = layouts.episode_groups(table, config)
        chosen = choose(groups[0] if groups else table, config)
        notes = unread(groups[0] if groups else table, chosen)
        readers: dict[str, Callable[[], Column]]
        by_file = len(table.file_rows) > 1 and "episode" not in chosen
        if table.flat:
            readers = {role: partial(_column, table, role, names) for role, names in chosen.items()}
            if by_file:
                readers["episode"] = partial(_file_numbers, table)
            elif len(table.file_rows) > 1 and "step" not in chosen:
                notes += _across_files(table, readers["episode"]())
        else:
            if groups:
                episodes = [_columns(group, _stated(choose(group, config), config)) for group in groups]
                columns = layouts.from_groups(table.where, episodes)
            else:
                columns = layouts.by_step(table, _columns(table, chosen), notes)
            _check_lengths(columns)
            readers = {role: partial(replace, column) for role, column in columns.items()}
        if not (readers.keys() & {"terminated", "done", "episode", "start"} or config.timeouts):
            raise missing(
                table, "terminated", "done", ", or the episodes' ids with dataset.columns.episode=NAME"
            )
        obs = given(config).get("obs") or (chosen["obs"] if len(chosen["obs"]) > 1 else ())
        for role in readers.keys() & {"obs", "next_obs"}:
            readers[role] = partial(_keyed, readers[role], obs)
        yield StepColumns(
            table.where, readers, obs, notes, bool(readers.keys() & {"episode", "start"}) and not by_file
        )


def interpreted(column: Column, role: str) -> Column:
    """With its text turned into what the role needs."""
    if isinstance(column.values, dict):
        parts = zip(column.values, column.parts().values(), strict=True)
        return replace(column, values={key: interpreted(part, role).values for key, part in parts})
    values = column.values
    if isinstance(values, np.ndarray) and values.dtype.kind in "US" and values.shape:
        values = text.Text.of(values)
    if not isinstance(values, text.Text):
        return column
    return replace(column, values=_MEANINGS.get(role, text.as_flags)(values, column.error))


def _keyed(read: Callable[[], Column], names: tuple[str, ...]) -> Column:
    """Listed columns go by the names in the config, however each file spells them or their next values."""
    column = read()
    if not column.listed:
        return column
    if len(column.listed) != len(names):
        raise column.error(f"has {len(column.listed)} columns, but the observation has {len(names) or 1}.")
    return replace(column, values=dict(zip(names, column.values.values(), strict=True)))


def _column(table: Table, role: str, names: tuple[str, ...]) -> Column:
    values = {name: table.read(name, role == "episode") for name in names}
    if table.flat and not len(Column(table.where, names[0], values[names[0]])):
        raise InputError(f"{table.where} has no rows. Give a table with at least one transition.")
    if len(names) == 1:
        return Column(table.where, names[0], values[names[0]], table.place)
    shown = names if len(names) < 5 else (*names[:2], "...", names[-1])
    return Column(table.where, ", ".join(shown), values, table.place, listed=names)


def _columns(table: Table, chosen: Chosen) -> layouts.Columns:
    return {role: _column(table, role, names) for role, names in chosen.items()}


def _stated(chosen: Chosen, config: ColumnsConfig) -> Chosen:
    """A group is an episode, in order, unless the config says otherwise."""
    return {role: names for role, names in chosen.items() if role not in ORDERING or role in given(config)}


def _file_numbers(table: Table) -> Column:
    numbers = np.repeat(np.arange(len(table.file_rows), dtype=np.int32), table.file_rows)
    return Column(table.where, "file", numbers, table.place)


def _across_files(table: Table, episode: Column) -> list[str]:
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
