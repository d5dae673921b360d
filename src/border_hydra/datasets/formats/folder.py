"""A folder of data files, joined end to end as one table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from border_hydra.datasets.tables.column_names import find_column
from border_hydra.datasets.tables.table import Table
from border_hydra.datasets.tables.text import Text, join_values
from border_hydra.errors import InputError


def join_files(folder: Path, files: Mapping[Path, Table]) -> Table:
    """Join the tables of a folder's files. Columns are matched by name, and empty files are skipped."""
    for table in files.values():
        if not table.file_rows:
            raise InputError(f"{table.where} cannot be read as part of a folder. Name it in dataset.source.")
    every = [_partitioned(table, path.relative_to(folder).parts[:-1]) for path, table in files.items()]
    tables = [table for table in every if table.file_rows[0]] or every[:1]
    lengths = [table.file_rows[0] for table in tables]
    starts = np.cumsum([0, *lengths])

    def read(name: str, as_written: bool) -> Any:
        pieces = []
        for table in tables:
            if not (own := find_column(table, name)):
                raise InputError(
                    f"{table.where}: column '{name}' is missing, which other files in {folder} have. "
                    "Add it, or move the file out of the folder."
                )
            pieces.append(table.read(own, as_written))
        try:
            return join_values(pieces)
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(
                f"{folder}: column '{name}' differs in shape or type from file to file. Write them all alike."
            ) from error

    def place(row: int) -> tuple[str, str]:
        index = int(np.searchsorted(starts, row, "right")) - 1
        table, row = tables[index], row - int(starts[index])
        return table.place(row) if table.place else (table.where, f"row {row}")

    names = list({name.lower(): name for table in reversed(tables) for name in table.names}.values())
    return replace(tables[0], where=str(folder), names=names, read=read, place=place, file_rows=lengths)


def _partitioned(table: Table, folders: Sequence[str]) -> Table:
    """Add the columns that a partitioned dataset keeps in its folders' names, as in patient=7/."""
    pairs = (unquote(folder).partition("=") for folder in folders if "=" in folder)
    values = {name: value for name, _, value in pairs if not find_column(table, name)}

    def read(name: str, as_written: bool) -> Any:
        if name not in values:
            return table.read(name, as_written)
        value = "" if values[name] == "__HIVE_DEFAULT_PARTITION__" else values[name]
        return Text.tidied(np.zeros(table.file_rows[0], np.int32), [value])

    return replace(table, names=[*table.names, *values], read=read)
