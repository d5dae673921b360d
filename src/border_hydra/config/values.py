"""Defines number types with allowed ranges, and the marks that a config field can carry as metadata."""

import math
from dataclasses import dataclass
from typing import Annotated

BORDER_NEVER = 2**64 - 1


@dataclass(frozen=True)
class Range:
    """Gives the bounds that the parser holds an `Annotated` number to."""

    low: float = -math.inf
    high: float = math.inf
    low_open: bool = False
    high_open: bool = False


@dataclass(frozen=True)
class Never:
    """Marks an interval for which null, 0 and `BORDER_NEVER` all parse to None."""


Count = Annotated[int, Range(1)]
"""A whole number from 1."""
Natural = Annotated[int, Range(0)]
"""A whole number from 0."""
Positive = Annotated[float, Range(0, low_open=True)]
"""A number above 0."""
NonNegative = Annotated[float, Range(0)]
"""A number from 0."""
Fraction = Annotated[float, Range(0, 1)]
"""A number from 0 to 1."""
BelowOne = Annotated[float, Range(0, 1, high_open=True)]
"""A number from 0, and below 1."""
Interval = Annotated[int | None, Range(0), Never()]
"""A whole number from 1, or None for never."""

# Marks, given as a field's metadata. Those of a section hold for every key in it.
UNLEARNED = {"unlearned": True}  # it changes what a run learns by rounding at most, so reports ignore it
RESUMABLE = {"resumable": True}  # it may change when a run resumes
INCIDENTAL = UNLEARNED | RESUMABLE  # it decides what a run records, or where it runs
TEXT = {"text": True}  # an override's value is taken as it is written
PATH = TEXT | {"path": True}  # it may name an input file or folder
ON_FEATURES = {"on_features": True}  # a network that takes another's output, and never observations
