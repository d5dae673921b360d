"""Formatting returns and scores so that they are easy to read, however large or small they are."""

import math
import re
from collections.abc import Sequence

_NOISE = 1e-7  # a smaller share of a number is float32's rounding error


def show_number(value: float, digits: int = 3, decimals: int = 1, beside: float = 0) -> str:
    """Format one number as `show_numbers` does, but without padding zeros: 0.01, 500.0, 1e-09."""
    [text] = show_numbers([value], digits, decimals, beside)
    kept = 0 if "e" in text else decimals
    return re.sub(rf"(\.\d{{{kept},}}?)0*(?=e|$)", lambda found: found[1].rstrip("."), text)


def show_numbers(values: Sequence[float], digits: int = 3, decimals: int = 1, beside: float = 0) -> list[str]:
    """Format an estimate (the first value) and its interval (the last two) at one precision.

    The largest gets `digits` significant digits, and below 10,000 at least `decimals` decimals. More are
    added until the interval's ends differ and the estimate does not read as zero. `beside` is the largest
    estimate of a table. Rows within a factor of 100 of it start from its precision, so that columns line up.
    """
    finite = [value for value in values if math.isfinite(value)]
    largest = max(map(abs, finite), default=0)
    size = beside if not largest or beside / 100 <= largest <= beside * 100 else largest
    pairs = [(finite[0], 0.0), (finite[-2:][0], finite[-1])] if finite else []
    apart = [(a, b) for a, b in pairs if abs(a - b) > _NOISE * largest]

    if size >= 1e9 or 0 < size < 1e-3:
        form, places = "{:z.{}e}", digits - 1
    else:
        form, least = ("{:z,.{}f}", 0) if size >= 1e4 else ("{:z.{}f}", decimals)
        places = max(least, digits - 1 - math.floor(math.log10(size))) if size else least
    while any(form.format(a, places) == form.format(b, places) for a, b in apart):
        places += 1
    return ["0" if "e" in form and not value else form.format(value, places) for value in values]
