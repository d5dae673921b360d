"""Reading CSV and TSV files. Arrow splits the cells, which wait column by column in a temporary file."""

import csv
import gzip
import io
import json
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from border_hydra.console import log
from border_hydra.datasets.formats.csv_numbers import decimal_mark, has_numbers, plain_numbers
from border_hydra.datasets.formats.parquet_file import SMALL_FILE_BYTES
from border_hydra.datasets.tables.table import Table
from border_hydra.datasets.tables.text import MISSING, Text
from border_hydra.errors import InputError

_SEPARATORS = ["\t", ";", "|", ",", " "]  # a name may hold the later ones
_HEAD_LINES = 100  # among which the header must be
_BLOCK_ROWS = 4096
_TOTAL = re.compile(r"((grand )?totals?|sum|average|mean):?", re.IGNORECASE)
_NUMERIC = re.compile(r"[-+−($€£ ]*[.,]?\d")


class _Header(NamedTuple):
    encoding: str
    line: int  # from 0
    separator: str
    names: list[str]
    decimal_mark: str | None
    line_bytes: int  # of the longest among the first lines


@contextmanager
def open_csv(path: Path, is_name: Callable[[str], bool]) -> Iterator[Table]:
    """Open a text table, whose header is the first line with the most cells that pass `is_name`."""
    with tempfile.SpooledTemporaryFile(SMALL_FILE_BYTES) as spool:
        try:
            header = _read_header(path, is_name)
            rows = _split(path, header, spool)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path} cannot be read: {error}. Fetch or export the file again.") from error
        file, places = parquet.ParquetFile(spool), {name: str(n) for n, name in enumerate(header.names)}

        def read(name: str, as_written: bool) -> Any:
            cells = file.read([places[name]], use_threads=False).column(0).combine_chunks()[: len(rows)]
            try:
                cells.validate(full=True)
            except pa.ArrowInvalid as error:
                raise InputError(
                    f"{path}: column '{name}' has text that is not in UTF-8, and nothing tells its encoding. "
                    "Save the file as CSV UTF-8."
                ) from error
            try:
                return _text(cells) if as_written else _parsed(cells, header.decimal_mark)
            finally:
                del cells
                pa.default_memory_pool().release_unused()

        def place(row: int) -> tuple[str, str]:
            return str(path), f"row {rows[row]} (from 0, below the header)"

        names = [name for name in header.names if name]
        yield Table(str(path), names, read, row_per_step=True, place=place, file_rows=[len(rows)])


def _open(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _read_header(path: Path, is_name: Callable[[str], bool]) -> _Header:
    with _open(path) as stream:
        encoding = json.detect_encoding(stream.peek(4)[:4])  # UTF-8, 16 or 32, by any byte-order mark
        lines = list(islice(io.TextIOWrapper(stream, encoding, errors="replace"), _HEAD_LINES))

    def likeness(line: str) -> tuple[int, bool]:
        cells = [cell.strip('#" \n') for cell in re.split(r"[\t;|,]", line)]
        return sum(map(is_name, cells)), sum(map(bool, cells)) > 1

    if not any(line.strip("\t;|, \n") for line in lines):
        raise InputError(f"{path} is empty. Export it again, with a header and a row for each step.")
    number = max(
        (number for number, line in enumerate(lines) if line.strip()), key=lambda n: likeness(lines[n])
    )
    lines = [re.sub(r"^# +", "", lines[number]), *lines[number + 1 :]]  # NumPy makes a comment of the header
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted(_SEPARATORS, key=lambda mark: -sum(map(is_name, lines[0].split(mark))))
    try:
        separator = sniffer.sniff(lines[0][:1000].rstrip("\n"), "".join(_SEPARATORS)).delimiter
        names, *below = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    except csv.Error as error:
        raise InputError(
            f"{path} cannot be read as a table: {error}. Its header reads: {lines[0].strip()[:100]!r}"
        ) from error
    if not below:
        raise InputError(f"{path} has no rows below its header. Export it again.")
    mark = decimal_mark(pa.array([cell.strip() for row in below for cell in row], pa.string()))
    mark = None if mark == separator else mark
    return _Header(encoding, number, separator, [name.strip() for name in names], mark, max(map(len, lines)))


def _split(path: Path, header: _Header, spool: IO[bytes]) -> np.ndarray:
    """Write the rows of data to `spool` as Parquet, and return their numbers below the header."""
    schema = pa.schema([(str(number), pa.string()) for number in range(len(header.names))])
    kept, last_row = [np.zeros(0, bool)], list[str]()
    with parquet.ParquetWriter(spool, schema, use_dictionary=False, write_statistics=False) as writer:
        for batch in _batches(path, header, schema):
            columns = [pc.ascii_trim_whitespace(column) for column in batch.columns]
            _check_quotes(columns, header, path)
            is_data = np.logical_or.reduce([np.asarray(pc.binary_length(each)) > 0 for each in columns])
            named = [(each, name) for each, name in zip(columns, header.names, strict=True) if name][:3]
            is_data &= ~np.logical_and.reduce([np.asarray(pc.equal(each, name)) for each, name in named])
            rows = np.flatnonzero(is_data)
            if not last_row and len(rows) > 1:  # a row of units has no number, and the next one has
                units, data = (any(map(_NUMERIC.match, _cells(columns, row))) for row in rows[:2])
                is_data[rows[0]] = units or not data
            last_row = _cells(columns, rows[-1]) if len(rows) else last_row
            kept.append(is_data)
            writer.write_batch(pa.record_batch(columns, schema=schema).filter(is_data))
    rows = np.flatnonzero(np.concatenate(kept))
    if _is_totals(last_row, parquet.ParquetFile(spool), header):
        log.info(f"{path}: the last row, '{next(filter(None, last_row))}', is left out as a row of totals.")
        return rows[:-1]
    return rows


def _is_totals(last_row: list[str], file: parquet.ParquetFile, header: _Header) -> bool:
    """Tell a row of totals by its label or, in any language, by a gap and a column's sum."""

    def column(place: int) -> Any:
        return file.read([str(place)], use_threads=False).column(0).combine_chunks()

    def sums(place: int) -> bool:
        values = _parsed(column(place), header.decimal_mark)
        if not isinstance(values, np.ndarray) or np.count_nonzero(np.nan_to_num(values[:-1])) < 2:
            return False
        return bool(np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-4, atol=0))

    place, label = next(((n, cell) for n, cell in enumerate(last_row) if cell), (0, ""))
    named, in_words = _TOTAL.fullmatch(label), re.fullmatch(r"\D+", label) and "" in last_row
    if not (named or in_words) or np.count_nonzero(np.asarray(pc.equal(column(place), label))) > 1:
        return False  # a label that comes again is one of the categories
    return bool(named) or any(sums(n) for n, cell in enumerate(last_row) if _NUMERIC.match(cell))


def _batches(path: Path, header: _Header, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    refusals = []

    def handle(row: Any) -> str:
        if not (text := row.text.strip(header.separator + " \t")) or text.startswith(("#", "```")):
            return "skip"
        problem = "fewer cells than the header's {}. Complete or remove it"
        if row.actual_columns > row.expected_columns:
            problem = "more cells than the header's {}. Quote text and numbers that hold the separator"
        problem += ", and close any quote" * ('"' in text)
        refusals.append(f"a line has {problem.format(row.expected_columns)}. It reads: {text[:100]!r}")
        return "error"

    reading = arrow_csv.ReadOptions(
        use_threads=False,
        block_size=max(2**20, min(_BLOCK_ROWS * header.line_bytes, 2**25)),
        skip_rows=header.line,
        skip_rows_after_names=1,  # the header, whose names may have several lines
        column_names=schema.names,
        encoding=header.encoding.removesuffix("-sig"),
    )
    parsing = arrow_csv.ParseOptions(
        delimiter=header.separator, newlines_in_values=True, invalid_row_handler=handle
    )
    as_text = arrow_csv.ConvertOptions(check_utf8=False, column_types=schema)  # only used columns are checked
    try:
        with _open(path) as stream:
            yield from arrow_csv.open_csv(stream, reading, parsing, as_text)
    except ValueError as error:
        if not re.search("Empty CSV|skip initial", str(error)):  # as it is with only empty lines below
            cause = refusals[0] if refusals else f"{str(error)[:200]}. Look for a quote that is not closed."
            raise InputError(f"{path}: {cause}") from error


def _check_quotes(columns: list[Any], header: _Header, path: Path) -> None:
    """Refuse a cell that holds whole rows, as one does that begins with a lone quote."""
    in_a_row = len(columns) - 1
    for place, (name, cells) in enumerate(zip(header.names, columns, strict=True)):
        long = cells.filter(pc.greater_equal(pc.count_substring(cells, header.separator), in_a_row))
        for cell in long.filter(pc.match_substring_regex(long.cast("binary"), "[\r\n]")):
            text = cell.as_buffer().to_pybytes().decode(errors="replace")
            first, *later = (line.count(header.separator) for line in text.splitlines() if line)
            if first >= in_a_row - place and later and (later[0] == in_a_row or later == [place]):
                raise InputError(
                    f"{path}: a quote in column '{name}' takes in the rows below it: {text[:100]!r}. Close "
                    'it, or write it twice within quotes, as in "5"" pipe".'
                )


def _cells(columns: list[Any], row: int) -> list[str]:
    return [column[row].as_buffer().to_pybytes().decode(errors="replace") for column in columns]


def _parsed(cells: Any, mark: str | None) -> Any:
    """Return a column as numbers, with NaN for each missing one, or else as `Text`."""
    if mark != "," and (numbers := _as_numbers(cells)) is not None:
        return numbers
    if not has_numbers(cells[:_HEAD_LINES]):
        return _text(cells)
    cells = plain_numbers(cells, mark)
    numbers = _as_numbers(pc.if_else(pc.match_substring_regex(cells, f"^({MISSING.pattern})$"), None, cells))
    return _text(cells) if numbers is None else numbers


def _as_numbers(cells: Any) -> np.ndarray | None:
    for kind in ("int64", "float64"):
        try:
            cells[:_HEAD_LINES].cast(kind)  # a cast that fails does so slowly, cell by cell
            return cells.cast(kind).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            continue
    return None


def _text(cells: Any) -> Text:
    coded = cells.dictionary_encode()
    return Text.tidied(coded.indices.to_numpy(), coded.dictionary.to_pylist())
