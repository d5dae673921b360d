"""The interface between the readers of file formats and the code that makes transitions."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from border_hydra.envs.spaces.labels import tidy

RowLocator = Callable[[int], tuple[str, str]]  # from a row's index to its file and its name there


@dataclass(frozen=True)
class Table:
    """Named columns that are read on demand. `in_memory.table_from_columns` makes a simple one."""

    where: str  # the file, as messages name it
    names: Sequence[str]
    # `read(name, as_written)` returns an array, `Text`, or a dictionary of these. A missing value is NaN,
    # or "" in text. With `as_written`, a text file's cells are not parsed as numbers.
    read: Callable[[str, bool], Any]
    row_per_step: bool = False  # true of any CSV file, whereas an NPZ may be stored episode by episode
    arrays: bool = False  # it is an HDF5 or NPZ file
    place: RowLocator | None = None  # for messages, if "row N" would not be enough to find a row
    file_rows: Sequence[int] = ()  # the number of rows in each file that it is made of
    groups: Callable[[], dict[str, "Table"]] = dict  # the tables nested in it

    @cached_property
    def spellings(self) -> dict[str, list[str]]:
        """The names, by their tidied form in lower case."""
        found = defaultdict(list)
        for name in self.names:
            found[tidy(name).lower()].append(name)
        return dict(found)

    def read_nested(self, name: str, as_written: bool) -> Any:
        """Read a column, which may lie within groups, as obs/camera does."""
        if name in self.spellings.get(tidy(name).lower(), ()):
            return self.read(name, as_written)
        group, _, rest = name.partition("/")
        return self.groups()[group].read_nested(rest, as_written)
