"""Which reader a file needs, and a folder of logs as one table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from border_hydra.datasets.formats.array_file import open_arrays
from border_hydra.datasets.formats.csv_file import read_csv
from border_hydra.datasets.formats.parquet_file import read_parquet
from border_hydra.datasets.tables.column_names import named
from border_hydra.datasets.tables.table import Table
from border_hydra.datasets.tables.text import Text, joined, natural
from border_hydra.errors import InputError

_TEXT = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_PARQUET = (".parquet", ".pq")
_FOREIGN = (".json", ".jsonl", ".xlsx", ".xlsm", ".xls", ".ods", ".feather", ".arrow")


@contextmanager
def open_table(path: Path) -> Iterator[Table]:
    """The content tells the format. Only text, which has no mark of its own, is told by its ending."""
    if path.is_dir():
        yield _folder(path)
        return
    start, name = _start(path), path.name.lower()
    zipped, hdf5 = start in (b"PK\x03\x04", b"PK\x05\x06"), start == b"\x89HDF"
    if start.startswith(b"\x80"):
        raise InputError(f"{path} is a pickle, and pickles are never opened. Save it with numpy.savez.")
    if name.endswith(_FOREIGN) and not hdf5:
        raise InputError(
            f"{path} is not CSV, TSV, Parquet, HDF5 or NPZ. Save it as one of these, or read it with pandas "
            "and call border_hydra.train(..., dataset=frame)."
        )
    if start == b"PAR1" or (name.endswith((*_TEXT, ".txt", *_PARQUET)) and not (zipped or hdf5)):
        yield _log(path)
    else:
        with open_arrays(path, zipped) as table:
            yield table


def logs_in(folder: Path) -> list[Path]:
    """Names that begin with _ or . are their writers' own: Spark's _temporary, an editor's lock file."""
    files = (path for path in folder.rglob("*") if path.name.lower().endswith((*_TEXT, *_PARQUET)))
    shown = (path for path in files if not any(part[0] in "._" for part in path.relative_to(folder).parts))
    return sorted((path for path in shown if path.is_file()), key=lambda path: natural(str(path)))


def _start(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            return stream.read(4)
    except OSError as error:
        raise InputError(f"dataset.source cannot be opened: {error}.") from error


def _log(path: Path) -> Table:
    is_parquet = _start(path) == b"PAR1" or path.name.lower().endswith(_PARQUET)
    return read_parquet(path) if is_parquet else read_csv(path)


def _folder(folder: Path) -> Table:
    every = [_partitioned(_log(path), path.relative_to(folder).parts[:-1]) for path in logs_in(folder)]
    tables = [table for table in every if table.file_rows[0]] or every[:1]
    lengths = [table.file_rows[0] for table in tables]
    starts = np.cumsum([0, *lengths])

    def read(name: str, as_written: bool) -> Any:
        pieces = []
        for table in tables:
            if not (own := named(table, name)):
                raise InputError(
                    f"{table.where}: column '{name}' is missing, which other files in {folder} have. "
                    "Add it, or move the file out of the folder."
                )
            pieces.append(table.read(own, as_written))
        try:
            return joined(pieces)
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
    """With the columns that a partitioned dataset keeps in its folders' names, as in patient=7/."""
    pairs = (unquote(folder).partition("=") for folder in folders if "=" in folder)
    values = {name: value for name, _, value in pairs if not named(table, name)}

    def read(name: str, as_written: bool) -> Any:
        if name not in values:
            return table.read(name, as_written)
        value = "" if values[name] == "__HIVE_DEFAULT_PARTITION__" else values[name]
        return Text.tidied(np.zeros(table.file_rows[0], np.int32), [value])

    return replace(table, names=[*table.names, *values], read=read)
