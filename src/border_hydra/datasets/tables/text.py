"""Columns of text, and parsing their cells as numbers, flags or categories."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from border_hydra.datasets.tables.unread import JoinedRows
from border_hydra.envs.spaces.labels import tidy
from border_hydra.errors import InputError

RowError = Callable[[str, int], InputError]  # makes the error for a problem in a row

NO_VALUE = "has no value. Fill it in, or remove the episode."

# "None" and "none" are not here: they are common names for an action.
MISSING = re.compile(r"|NA|N/A|n/a|#N/A|<NA>|NaN|nan|NaT|NULL|null|#[A-Z/0]+[!?]")
NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
_WHOLE = re.compile(r"[-+]?\d{1,18}", re.ASCII)
_FORMATTED = re.compile(r"[-+−($€£ ]*\d[\d.,'\s]*(e[-+]?\d+)?[-%)$€£ ]*", re.IGNORECASE)
_WITH_UNIT = re.compile(r"[-+−]?\d[\d.,]*\D+")
_FEW_AMOUNTS = 12  # 5 mg, 10 mg and 20 mg may well be three choices; many more are a measurement
_TRUTH = {"true": True, "false": False}
_FLAGS = _TRUTH | {"yes": True, "no": False, "1": True, "0": False}


@dataclass(frozen=True)
class Text:
    """A column of text, stored as indices (`codes`) into its distinct cells, so that each is parsed once."""

    codes: np.ndarray
    labels: Sequence[str]
    declared: bool = False  # the source declares it categorical, so it is never parsed as numbers

    dtype: ClassVar[np.dtype] = np.dtype(str)

    @classmethod
    def of(cls, cells: np.ndarray, declared: bool = False) -> "Text":
        distinct, codes = np.unique(cells, return_inverse=True)
        if distinct.dtype.kind == "S":
            distinct = np.char.decode(distinct, "utf-8", "backslashreplace")
        return cls.tidied(codes.reshape(cells.shape), distinct.astype(str).tolist(), declared)

    @classmethod
    def tidied(cls, codes: np.ndarray, labels: Iterable[str], declared: bool = False) -> "Text":
        """Make a column whose labels are normalised by `tidy`, merging those that become equal."""
        places: dict[str, int] = {}
        merged = np.array([places.setdefault(tidy(label), len(places)) for label in labels], np.int32)
        return cls(merged[codes], list(places), declared)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Text":
        return replace(self, codes=self.codes[rows])

    def without_unused(self) -> "Text":
        """Return the column without the labels that no row has."""
        used, codes = np.unique(self.codes, return_inverse=True)
        return Text(codes.reshape(self.shape), [self.labels[code] for code in used], self.declared)

    def map(self, value_of: Callable[[str], Any], dtype: Any = None) -> np.ndarray:
        """Apply a function to each distinct cell, and return its result for every row."""
        return np.array([value_of(label) for label in self.labels], dtype)[self.codes]

    def first(self, test: Callable[[str], Any]) -> tuple[str, int] | None:
        """Return the first cell that passes the test and its row, or None."""
        passing = self.map(lambda label: bool(test(label)), bool)
        if not passing.any():
            return None
        index = np.unravel_index(passing.argmax(), passing.shape)
        return self.labels[self.codes[index]], int(index[0])


def join_values(pieces: Sequence[Any]) -> Any:
    """Concatenate arrays, or dictionaries of them key by key. If any piece is text, the result is text."""
    if isinstance(pieces[0], dict):
        return {key: join_values([piece[key] for piece in pieces]) for key in pieces[0]}
    if not any(isinstance(piece, Text) for piece in pieces):
        return (
            np.concatenate(pieces) if all(isinstance(p, np.ndarray) for p in pieces) else JoinedRows(pieces)
        )
    texts = [piece if isinstance(piece, Text) else Text.of(piece) for piece in pieces]
    starts = np.cumsum([0, *(len(text.labels) for text in texts[:-1])]).tolist()
    codes = np.concatenate([text.codes + start for text, start in zip(texts, starts, strict=True)])
    labels = (label for text in texts for label in text.labels)
    return Text.tidied(codes, labels, all(text.declared for text in texts))


def natural_key(label: str) -> tuple[Any, ...]:
    """Return a sort key under which 9 comes before 10, and ep9 before ep10."""
    if NUMBER.fullmatch(label):
        return 0, int(label) if _WHOLE.fullmatch(label) else float(label), label
    return 1, [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", label))], label


def check_no_gaps(text: Text, refuse: RowError) -> Text:
    """Return the text unchanged, unless a cell is empty or marks a missing value, as NA does."""
    if gap := text.first((lambda label: not label) if text.declared else MISSING.fullmatch):
        label, row = gap
        raise refuse(f"holds {label!r}, so it {NO_VALUE}" if label else NO_VALUE, row)
    return text


def as_episodes(text: Text, refuse: RowError) -> Text:
    """Parse episode ids. They stay text, so 007 is not 7. But 7.0 is, as ids may be saved as floats."""
    labels = (re.sub(r"^(-?\d+)\.0$", r"\1", label) for label in check_no_gaps(text, refuse).labels)
    return Text.tidied(text.codes, labels, text.declared)


def as_numbers(text: Text, refuse: RowError, otherwise: str = "") -> np.ndarray:
    """Parse numbers, or true and false. `otherwise` is added to the error for a cell that is neither."""
    check_no_gaps(text, refuse)
    if all(label.lower() in _TRUTH for label in text.labels):
        return text.map(lambda label: _TRUTH[label.lower()])
    if odd := text.first(lambda label: not NUMBER.fullmatch(label)):
        label, row = odd
        if not _FORMATTED.fullmatch(label):
            raise refuse(f"holds {label!r}, which is not a number. Repair it.{otherwise}", row)
        cause = "its comma may mark decimals or thousands" if "," in label else "a formatted number"
        raise refuse(f"holds {label!r}: {cause}. Export numbers plainly, as in -1234.5.", row)
    return text.map(int if all(map(_WHOLE.fullmatch, text.labels)) else float)


def as_flags(text: Text, refuse: RowError) -> np.ndarray:
    check_no_gaps(text, refuse)
    if odd := text.first(lambda label: label.lower() not in _FLAGS and not NUMBER.fullmatch(label)):
        raise refuse(f"holds {odd[0]!r}, but a flag is 0 or 1, true or false, or yes or no.", odd[1])
    return text.map(lambda label: float(_FLAGS.get(label.lower(), label)))


def as_values(text: Text, refuse: RowError) -> np.ndarray | Text:
    """Parse observations or actions: as numbers if any cell looks like one, and else as categories.

    That way a typo in a column of measurements is refused, and does not turn it into categories.
    """
    labels = check_no_gaps(text, refuse).labels
    amounts = len(labels) > _FEW_AMOUNTS and all(map(_WITH_UNIT.fullmatch, labels))
    numeric = amounts or any(NUMBER.fullmatch(label) or _FORMATTED.fullmatch(label) for label in labels)
    if text.declared or not (numeric or all(label.lower() in _TRUTH for label in labels)):
        return text
    return as_numbers(text, refuse, " If the column holds categories, begin each with a letter.")


def missing_rows(values: Any) -> np.ndarray:
    """Flag the rows in which a column has no value at all."""
    if isinstance(values, dict):
        return np.logical_and.reduce([missing_rows(part) for part in values.values()])
    if isinstance(values, Text):
        cells = values.map(
            lambda label: not label if values.declared else bool(MISSING.fullmatch(label)), bool
        )
    elif isinstance(values, np.ndarray) and values.dtype.kind in "fmM":
        cells = np.isnan(values)
    else:
        return np.zeros(len(values), bool)
    return np.asarray(cells.all(axis=tuple(range(1, cells.ndim))))


def take_rows(values: Any, rows: np.ndarray) -> Any:
    if isinstance(values, dict):
        return {key: take_rows(part, rows) for key, part in values.items()}
    return values[rows].without_unused() if isinstance(values, Text) else values[rows]
