"""Scores as the cells of a table, with the statistics that `border-hydra report` uses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from border_hydra.readable import show_numbers
from border_hydra.report.statistics import iqm, iqm_interval


def number(value: float, decimals: int = 1, beside: float = 0) -> str:
    return _typeset(show_numbers([value], 2, decimals, beside)[0])


def each(scores: Sequence[float], decimals: int = 0) -> str:
    texts = [number(score, decimals, max(map(abs, scores))) for score in scores]
    return ("; " if any("," in text for text in texts) else ", ").join(texts)


def _typeset(text: str) -> str:
    return text.replace("-", "−")


class Estimate(NamedTuple):
    """The interquartile mean and its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, scores: Sequence[float]) -> "Estimate":
        return cls(iqm(np.array(scores)), *iqm_interval([np.array(scores)]))

    def beside(self, other: "Estimate") -> str:
        return "below" if self.high < other.low else "above" if self.low > other.high else "overlaps"

    def shown(self, decimals: int = 1, digits: int = 3) -> str:
        return _typeset("{} ({} to {})".format(*show_numbers(self, digits, decimals)))

    __str__ = shown


def verdict(score: float, mark: float | None, decimals: int = 0) -> str:
    if mark is None:
        return ""
    return f"{number(mark, decimals)}, {'met' if score >= mark else '**missed**'}"
