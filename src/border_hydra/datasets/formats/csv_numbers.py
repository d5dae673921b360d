"""Numbers as spreadsheets write them: with decimal commas, thousands, currencies, percents or brackets."""

from typing import Any

import pyarrow as pa
from pyarrow import compute as pc

_CURRENCY = "[$€£¥]"
_FORMATTED = (
    rf"^(?P<open>\(?)(?P<sign>[-+−]?) ?(?P<before>{_CURRENCY}?) ?(?P<minus>[-−]?)"
    rf"(?P<digits>[\d.,'’ ]*\d)(?P<power>(?:[eE][-+]?\d+)?) ?(?P<after>%|{_CURRENCY}?)(?P<close>[-)]?)$"
)
# By the mark before the decimals.
_DIGITS = {
    mark: rf"^([1-9]\d{{0,2}}([{other}'’ ]\d{{3}})+|\d*)(\{mark}\d+)?$" for mark, other in (".,", ",.")
}


def decimal_mark(cells: Any) -> str | None:
    """Return the mark, if some of these cells can be read with it alone and none with the other alone."""
    point, comma = _votes(_parts(cells).field("digits"))
    return None if bool(point) == bool(comma) else "." if point else ","


def plain_numbers(cells: Any, files_mark: str | None) -> Any:
    """Rewrite formatted numbers as in -1234.5. A cell that is none, or has two readings, stays as it is."""
    parts = _parts(cells)
    digits, after = parts.field("digits"), parts.field("after")
    point, comma = _votes(digits)
    mark = files_mark if point == comma else "." if point > comma else ","
    fits = pc.and_(parts.is_valid(), pc.match_substring_regex(digits, _DIGITS[mark or "."]))
    if mark is None:
        fits = pc.and_(fits, pc.invert(pc.match_substring(digits, ",")))
    fits = pc.and_(fits, pc.equal(pc.equal(parts.field("open"), "("), pc.equal(parts.field("close"), ")")))
    units = pc.unique(pc.filter(pc.binary_join_element_wise(parts.field("before"), after, ""), fits))
    if len({*units.to_pylist()} - {""}) > 1:  # dollars beside euros
        return cells
    digits = pc.replace_substring(pc.replace_substring_regex(digits, rf"[^\d{mark or '.'}]", ""), ",", ".")
    signs = pc.binary_join_element_wise(*map(parts.field, ("sign", "minus", "close")), "")
    sign = pc.if_else(pc.match_substring_regex(signs, "[-−)]"), "-", "")
    power = pc.binary_join_element_wise(parts.field("power"), pc.if_else(pc.equal(after, "%"), "e-2", ""), "")
    return pc.if_else(fits, pc.binary_join_element_wise(sign, digits, power, ""), cells)


def has_numbers(cells: Any) -> bool:
    return _parts(cells).null_count < len(cells)


def _parts(cells: Any) -> pa.StructArray:
    return pc.extract_regex(pc.utf8_normalize(cells, "NFKC"), _FORMATTED)


def _votes(digits: Any) -> tuple[int, int]:
    """Count the cells that need a decimal point, and those that need a comma. 1,234 needs neither."""
    point, comma = (pc.match_substring_regex(digits, _DIGITS[mark]) for mark in ".,")
    return pc.and_not(point, comma).true_count, pc.and_not(comma, point).true_count
