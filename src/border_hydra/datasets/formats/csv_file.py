"""Reading CSV and TSV files. DuckDB finds the separator and splits the cells, and leaves them as text."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from border_hydra.datasets.tables.table import Table
from border_hydra.datasets.tables.text import Text
from border_hydra.errors import InputError, require

_MOST_REJECTS = 10_000
_HEAD_ROWS = 20
# Left to guess, it would skip first lines that do not fit, and any that begin with #. Its guesses at types
# would rest on a sample, and turn an id 007 into 7.
_READ = f"""from read_csv(?, header=false, all_varchar=true, skip=0, comment='', quote='"', escape='"',
    hive_partitioning=false, store_rejects=true, rejects_limit={_MOST_REJECTS})"""


def read_csv(path: Path) -> Table:
    """Read a CSV or TSV file, whose first row that is not blank is the header."""
    arrow, compute = (require(name, "datasets", f"Reading {path}") for name in ("pyarrow", "pyarrow.compute"))
    columns = [compute.utf8_trim_whitespace(column.fill_null("")) for column in _cells(path).columns]
    filled = np.zeros(len(columns[0]), bool)
    for column in columns:
        filled |= compute.not_equal(column, "").to_numpy()
    if not filled.any():
        raise InputError(f"{path} is empty. Export it again, with a header and a row for each step.")
    header, rows = int(filled.argmax()), np.flatnonzero(filled)[1:]
    names = [column[header].as_py() for column in columns]

    def read(name: str, as_written: bool) -> Any:
        cells = columns[names.index(name)].take(rows)
        for kind in () if as_written else ("int64", "float64"):
            try:
                cells[:_HEAD_ROWS].cast(kind)  # a cast that fails does so slowly, cell by cell
                return cells.cast(kind).to_numpy()
            except arrow.ArrowInvalid:
                continue
        coded = cells.cast("large_string").combine_chunks().dictionary_encode()
        return Text.tidied(coded.indices.to_numpy(), coded.dictionary.to_pylist())

    def place(row: int) -> tuple[str, str]:
        return str(path), f"row {rows[row] - header - 1} (from 0, below the header)"

    def find_header(wanted: Sequence[str]) -> str:
        top = {cell.lower() for column in columns for cell in column.take(rows[:_HEAD_ROWS]).to_pylist()}
        if top.isdisjoint(name.lower() for name in wanted):
            return ""
        return " A later row has that name: remove the title or other rows above the header."

    shown = [name for name in names if name]
    return Table(
        str(path), shown, read, row_per_step=True, place=place, file_rows=[len(rows)], find_header=find_header
    )


def _cells(path: Path) -> Any:
    duckdb = require("duckdb", "datasets", f"Reading {path}")
    settings = {"threads": 1, "autoinstall_known_extensions": False, "temp_directory": ""}
    try:
        with duckdb.connect(config=settings) as connection:
            connection.execute("set enable_progress_bar=false")
            cells = connection.sql(_READ, params=[glob.escape(str(path.absolute()))]).to_arrow_table()
            rejects = connection.sql("select line, error_type, csv_line from reject_errors order by line")
            _refuse_rejects(rejects.fetchall(), cells.num_columns, path)
    except (duckdb.Error, UnicodeError) as error:
        raise InputError(
            f"{path} cannot be read as a table: {str(error).splitlines()[0].rstrip('.')}. Look for a quote "
            "that is not closed or line ends of mixed kinds, or export it again as CSV in UTF-8."
        ) from error
    return cells


def _refuse_rejects(rejects: list[tuple[int, str, str]], width: int, path: Path) -> None:
    """Raise an error for the first line that DuckDB could not read, unless it is blank."""
    for line, kind, _ in rejects:
        if kind == "INVALID ENCODING":
            raise InputError(f"{path}: line {line} is not in the encoding UTF-8. Save the file as CSV UTF-8.")
    for line, kind, content in rejects:
        if not content.strip() and len(rejects) < _MOST_REJECTS:
            continue
        problem = {
            "TOO MANY COLUMNS": f"has more cells than the first line's {width}. Remove any title above the "
            "header, write decimals with a point, and quote text that holds the separator",
            "MISSING COLUMNS": f"has fewer cells than the first line's {width}. Complete or remove it",
        }.get(kind, f"cannot be split into cells ({kind.lower()}). Check its quotes")
        raise InputError(f"{path}: line {line} {problem}. It reads: {content.strip()[:100]!r}")
