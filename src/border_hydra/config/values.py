"""Value types with the range that the parser holds them to."""

import math
from dataclasses import dataclass
from typing import Annotated

BORDER_NEVER = 2**64 - 1


@dataclass(frozen=True)
class Range:
    low: float = -math.inf
    high: float = math.inf
    low_open: bool = False
    high_open: bool = False


@dataclass(frozen=True)
class Never:
    """Marks an interval for which null, 0 and `BORDER_NEVER` all parse to None."""


Count = Annotated[int, Range(1)]
Natural = Annotated[int, Range(0)]
Positive = Annotated[float, Range(0, low_open=True)]
NonNegative = Annotated[float, Range(0)]
Fraction = Annotated[float, Range(0, 1)]
BelowOne = Annotated[float, Range(0, 1, high_open=True)]
Interval = Annotated[int | None, Range(0), Never()]
