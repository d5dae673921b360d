"""Named columns, however they are stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Place = Callable[[int], tuple[str, str]]  # a row's file or episode, and what the row is called there


@dataclass(frozen=True)
class Table:
    where: str
    names: Sequence[str]
    # An array, `Text`, or a dictionary of these. With the flag, a text file's cells stay as written.
    read: Callable[[str, bool], Any]
    flat: bool = False  # it has a row for each step by its nature, as a CSV file does and an NPZ need not
    arrays: bool = False  # an HDF5 or NPZ file
    place: Place | None = None
    file_rows: Sequence[int] = ()  # how many rows each of a folder's files has
    groups: Callable[[], dict[str, "Table"]] = dict
    find_header: Callable[[Sequence[str]], str] = lambda names: ""  # a hint, if a row holds such a name
