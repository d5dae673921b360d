"""The interface between the readers of file formats and the code that makes transitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

RowLocator = Callable[[int], tuple[str, str]]  # from a row's index to its file and its name there


@dataclass(frozen=True)
class Table:
    """Named columns that are read on demand. `in_memory.table_from_columns` makes a simple one."""

    where: str  # the file, as messages name it
    names: Sequence[str]
    # `read(name, as_written)` returns an array, `Text`, or a dictionary of these. With `as_written`, a text
    # file's cells are not parsed as numbers.
    read: Callable[[str, bool], Any]
    row_per_step: bool = False  # true of any CSV file, whereas an NPZ may be stored episode by episode
    arrays: bool = False  # it is an HDF5 or NPZ file
    place: RowLocator | None = None  # for messages, if "row N" would not be enough to find a row
    file_rows: Sequence[int] = ()  # the number of rows in each file that it is made of
    groups: Callable[[], dict[str, "Table"]] = dict  # the tables nested in it
    # Given the names that are missing, it returns a hint if a later row looks like the true header.
    find_header: Callable[[Sequence[str]], str] = lambda names: ""
