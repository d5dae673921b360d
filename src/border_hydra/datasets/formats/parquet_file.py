"""Reading Parquet files a column at a time, so that the whole table is never in memory at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from border_hydra.datasets.tables.columns import Column
from border_hydra.datasets.tables.table import Table
from border_hydra.datasets.tables.text import NO_VALUE, RowError, Text, join_values
from border_hydra.errors import InputError, require

_BATCH_ROWS = 2**16
SMALL_FILE_BYTES = 2**23


@contextmanager
def open_parquet(path: Path) -> Iterator[Table]:
    arrow, parquet = (require(name, "datasets", f"Reading {path}") for name in ("pyarrow", "pyarrow.parquet"))

    @contextmanager
    def reporting_damage() -> Iterator[None]:
        try:
            yield
        except (OSError, arrow.ArrowException) as error:
            raise InputError(f"{path} cannot be read as Parquet: {error}. Fetch the file again.") from error

    def read(name: str, _: bool) -> Any:
        column, pieces, start = Column(str(path), name, None), [], 0

        def refuse(problem: str, row: int) -> InputError:
            return column.error(problem, start + row)

        with reporting_damage():
            for batch in file.iter_batches(_BATCH_ROWS, columns=[name], use_threads=False):
                pieces.append(_converted(batch.column(name), refuse))
                start += len(batch)
        try:
            return join_values(pieces) if pieces else np.empty(0)
        except ValueError as error:
            raise column.error("holds lists of several lengths. Give every row the same number.") from error
        finally:
            pieces.clear()
            arrow.default_memory_pool().release_unused()

    with reporting_damage():
        # A folder may have more small files than can be open at once.
        source = arrow.py_buffer(path.read_bytes()) if path.stat().st_size < SMALL_FILE_BYTES else path
        file = parquet.ParquetFile(source, pre_buffer=False, buffer_size=2**20)
    with file:
        yield Table(
            str(path), file.schema_arrow.names, read, row_per_step=True, file_rows=[file.metadata.num_rows]
        )


def _converted(cells: Any, refuse: RowError) -> Any:
    """Convert an Arrow array to a NumPy array, `Text`, or for a struct a dictionary of these."""
    from pyarrow import types

    kind = cells.type
    if types.is_struct(kind):
        return {
            field.name: _converted(part, refuse) for field, part in zip(kind, cells.flatten(), strict=True)
        }
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return _lists(cells, refuse)
    if declared := types.is_dictionary(kind):
        cells = cells.dictionary_decode()  # which drops the categories that no row has
    if "string" in str(cells.type):
        coded = cells.fill_null("").dictionary_encode()
        return Text.tidied(coded.indices.to_numpy(), coded.dictionary.to_pylist(), declared)
    as_floats = types.is_decimal(kind) or types.is_null(kind) or (types.is_boolean(kind) and cells.null_count)
    values = (cells.cast("float64") if as_floats else cells).to_numpy(zero_copy_only=False)
    if values.dtype != object:
        return values
    return Text.of(np.where(np.asarray(cells.is_null()), "", values.astype(str)))  # a UUID, for one


def _lists(cells: Any, refuse: RowError) -> Any:
    """Convert an Arrow array of equally long lists of numbers to an array with one more axis."""
    from pyarrow import compute

    present = np.asarray(cells.is_valid())
    if not present.any():
        raise refuse(NO_VALUE, 0)
    lengths = compute.list_value_length(cells).fill_null(0).to_numpy()
    width = int(lengths[present.argmax()])
    if (odd := np.flatnonzero(present & ((lengths != width) | (lengths == 0)))).size:
        found = lengths[odd[0]]
        raise refuse(f"holds {found} values, and others {width}." if found else NO_VALUE, int(odd[0]))
    values = _converted(cells.flatten(), lambda problem, row: refuse(problem, row // width))
    if not isinstance(values, np.ndarray):
        raise refuse("holds a list of something other than numbers. Give each part a column.", 0)
    values = values.reshape(-1, width, *values.shape[1:])
    if present.all():
        return values
    padded = np.full((len(cells), *values.shape[1:]), np.nan)
    padded[present] = values
    return padded
