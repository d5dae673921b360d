"""The table of dataset file formats, and the choice of a reader for a file.

To add a format, write a module in this folder with a function from a path to a `Table`, and give it a line
in `FORMATS`. For a file that fits in memory, the function is as short as this:

    def read_jsonl(path: Path) -> Table:
        rows = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
        return table_from_columns(path, {name: [row[name] for row in rows] for name in rows[0]})

`table_from_columns` is in `in_memory.py`. A reader raises `InputError` for a damaged file. Finding the
observations, actions and episodes among the columns, and checking them, is done for it by `datasets.tables`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from border_hydra.datasets.formats.array_file import open_hdf5, open_npz
from border_hydra.datasets.formats.folder import join_files
from border_hydra.datasets.formats.lerobot import is_lerobot_folder, open_lerobot
from border_hydra.datasets.formats.parquet_file import open_parquet
from border_hydra.datasets.tables.table import Table
from border_hydra.datasets.tables.text import natural_key
from border_hydra.errors import InputError, require


class Format(NamedTuple):
    """How to recognise and read one kind of file."""

    name: str  # as messages call it
    read: Callable[..., Table | AbstractContextManager[Table]]  # the latter if the file must stay open
    suffixes: tuple[str, ...] = ()  # in lower case
    magic: tuple[bytes, ...] = ()  # what a file may begin with, which counts for more than its suffix
    in_folders: bool = True  # whether a folder of such files is read as one table
    titled: bool = False  # a title may precede its header, so `read` is also given a test for a column's name


def _open_csv(path: Path, is_name: Callable[[str], bool]) -> AbstractContextManager[Table]:
    require("pyarrow", "datasets", f"Reading {path}")
    from border_hydra.datasets.formats.csv_file import open_csv

    return open_csv(path, is_name)


FORMATS = [
    Format("CSV", _open_csv, (".csv", ".csv.gz", ".txt"), titled=True),
    Format("TSV", _open_csv, (".tsv", ".tsv.gz"), titled=True),
    Format("Parquet", open_parquet, (".parquet", ".pq"), magic=(b"PAR1",)),
    Format("HDF5", open_hdf5, magic=(b"\x89HDF",), in_folders=False),
    Format("NPZ", open_npz, magic=(b"PK\x03\x04", b"PK\x05\x06"), in_folders=False),
]

# These get advice to use pandas, unless a line of `FORMATS` has the suffix.
_PANDAS_SUFFIXES = (".json", ".jsonl", ".xlsx", ".xlsm", ".xls", ".ods", ".feather", ".arrow")
_MAGIC_BYTES = 64


@contextmanager
def open_table(path: Path, is_name: Callable[[str], bool]) -> Iterator[Table]:
    """Open a data file, or all the data files in a folder, as one table."""
    if is_lerobot_folder(path):
        with open_lerobot(path) as table:
            yield table
    elif path.is_dir():
        with ExitStack() as stack:
            tables = {file: stack.enter_context(_open_file(file, is_name)) for file in data_files_in(path)}
            yield join_files(path, tables)
    else:
        with _open_file(path, is_name) as table:
            yield table


def data_files_in(folder: Path) -> list[Path]:
    """List the files in or below a folder that make up its table, in natural order."""
    suffixes = tuple(suffix for each in FORMATS if each.in_folders for suffix in each.suffixes)
    files = []
    for path in folder.rglob("*"):
        name = path.name.lower()
        # Spark's _temporary and an editor's lock file are no data, and a .txt is likely to be a readme.
        hidden = any(part[0] in "._" for part in path.relative_to(folder).parts)
        if name.endswith(suffixes) and not name.endswith(".txt") and not hidden and path.is_file():
            files.append(path)
    return sorted(files, key=lambda path: natural_key(str(path)))


def format_names(formats: Sequence[Format]) -> str:
    """Name the formats for a message, as in "CSV, TSV or Parquet"."""
    *others, last = (each.name for each in formats)
    return f"{', '.join(others)} or {last}" if others else last


def _open_file(path: Path, is_name: Callable[[str], bool]) -> AbstractContextManager[Table]:
    """Choose a file's reader by its first bytes, or else by its suffix, and call it."""
    try:
        with path.open("rb") as stream:
            start = stream.read(_MAGIC_BYTES)
    except OSError as error:
        raise InputError(f"dataset.source cannot be opened: {error}.") from error
    if start.startswith(b"\x80"):
        raise InputError(f"{path} is a pickle, and pickles are never opened. Save it with numpy.savez.")
    name = path.name.lower()
    by_suffix = [each for each in FORMATS if name.endswith(each.suffixes)]
    by_magic = [each for each in FORMATS if start.startswith(each.magic)]
    if name.endswith(_PANDAS_SUFFIXES) and not by_suffix and not start.startswith(b"\x89HDF"):
        raise InputError(
            f"{path} is not {format_names(FORMATS)}. Save it as one of these, or read it with pandas "
            "and call border_hydra.train(..., dataset=frame)."
        )
    # Formats can share their magic, as all zip archives do. Then the suffix decides.
    found = [each for each in by_magic if each in by_suffix] or by_magic or by_suffix
    if not found:  # an HDF5 file may begin with a block of its writer's own
        return open_hdf5(path)
    table = found[0].read(path, is_name) if found[0].titled else found[0].read(path)
    return nullcontext(table) if isinstance(table, Table) else table
