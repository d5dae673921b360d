"""Making a `Table` from columns in memory: a dictionary of arrays or lists, or a DataFrame."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from border_hydra.datasets.tables.columns import Column
from border_hydra.datasets.tables.table import Table
from border_hydra.datasets.tables.text import NO_VALUE, Text
from border_hydra.errors import InputError


@dataclass(frozen=True)
class InMemory:
    """A dataset that was passed from Python, with the name that messages give it."""

    name: str
    columns: Any  # a mapping, or something with `columns` and `[]`

    def __str__(self) -> str:
        return self.name

    def table(self) -> Table:
        columns, is_frame = self.columns, not isinstance(self.columns, Mapping)
        keys = list(getattr(columns, "column_names", columns.columns) if is_frame else columns)
        by_name = {str(key): key for key in keys}

        def groups() -> dict[str, Table]:
            nested = (key for key in keys if not is_frame and isinstance(columns[key], Mapping))
            return {str(key): InMemory(f"{self}, group {key}", columns[key]).table() for key in nested}

        def read(name: str, _: bool) -> Any:
            return _arrays(Column(self.name, name, columns[by_name[name]]))

        return Table(self.name, [str(key) for key in keys], read, row_per_step=is_frame, groups=groups)


def table_from_columns(path: Path, columns: Mapping[str, Any]) -> Table:
    """Make the `Table` of a file that was read whole. Each column is a list or array with a row per step."""
    rows = max(map(len, columns.values()), default=0)
    for name, values in columns.items():
        if len(values) != rows:
            raise InputError(f"{path}: column '{name}' has {len(values)} rows, but others have {rows}.")
    return replace(InMemory(str(path), columns).table(), row_per_step=True, file_rows=[rows])


def _arrays(column: Column) -> Any:
    """Convert a column's values to an array, `Text`, or a dictionary of these."""
    values = column.values
    if isinstance(values, Mapping):
        return {
            key: _arrays(Column(column.where, f"{column.name}/{key}", part)) for key, part in values.items()
        }
    gaps = np.asarray(values.isna()) if hasattr(values, "isna") else np.zeros(0, bool)
    if str(getattr(values, "dtype", "")) == "category":
        return Text.of(np.where(gaps, "", np.asarray(values).astype(str)), declared=True)
    try:
        array = np.asarray(values)
        if array.dtype != object or not array.size:
            return array
        cells = array.tolist()
        gaps = np.array([cell is None for cell in cells]) | (gaps.ndim == 1 and gaps.size > 0 and gaps)
        if gaps.all():
            raise column.error(NO_VALUE, 0)
        if gaps.any():
            return _with_gaps(_arrays(replace(column, values=array[~gaps])), gaps)
        if isinstance(cells[0], Mapping):  # a cell holds a whole observation
            parts = {key: [cell[key] for cell in cells] for key in cells[0]}
            return _arrays(Column(column.where, column.name, parts))
        array = np.array(cells)
    except InputError:
        raise
    except (TypeError, ValueError, KeyError, RuntimeError) as error:
        raise column.error(f"is not one array ({error}). Give every row the same shape.") from error
    if array.ndim == 1 and array.dtype.kind in "OU":  # text, or what prints as a time, a number or an id
        return Text.of(array.astype(str))
    return array


def _with_gaps(values: Any, gaps: np.ndarray) -> Any:
    """Spread values over the rows that are no `gaps`, and mark those as missing."""
    if isinstance(values, dict):
        return {key: _with_gaps(part, gaps) for key, part in values.items()}
    if isinstance(values, Text):
        codes = np.full(len(gaps), len(values.labels))
        codes[~gaps] = values.codes
        return Text.tidied(codes, [*values.labels, ""])
    spread = np.full((len(gaps), *values.shape[1:]), np.nan)
    spread[~gaps] = values
    return spread
