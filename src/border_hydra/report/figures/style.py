"""The style and helpers that the figures share. Figures are as wide as a paper's text."""

import re
import textwrap
from typing import Any

import numpy as np

from border_hydra.report.groups import SeedGroup

WIDTH = 6.75  # inches
# Okabe and Ito's colours, which stay apart under colour blindness. Dashes and markers do the same in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000")
DASHES = ("-", "--", "-.", ":", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 2)))
MARKERS = "osD^vP"
GREY = "#777777"
ROUND_STEPS = [1, 2, 2.5, 5, 10]
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 7,
    "figure.titlesize": 9,
    "figure.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.handlelength": 3,
    "lines.markersize": 4,
    "text.parse_math": False,  # a $ in a config is a dollar sign
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
}


def iqms(groups: list[SeedGroup]) -> np.ndarray:
    return np.array([group.iqm for group in groups], float)


def error_bars(groups: list[SeedGroup]) -> np.ndarray:
    """Return the error bars' lengths below and above each IQM, (2, groups), with NaN for no interval."""
    ends = np.array([[group.ci_low, group.ci_high] for group in groups], float).T
    return np.maximum((ends - iqms(groups)) * [[-1], [1]], 0)


def legend_height(names: list[str]) -> float:
    return sum(0.06 + 0.12 * (name.count("\n") + 1) for name in names)


def group_name(group: SeedGroup, width: int, lines: int) -> str:
    return wrap(group.name if group.rank is None else f"#{group.rank} {group.name}", width, lines)


def wrap(text: str, width: int, lines: int) -> str:
    """Wrap text to `width` characters, and cut it off with an ellipsis after `lines` lines."""
    # A word too long for a line breaks after its commas and equals signs.
    words = [re.sub("([,=])", r"\1 ", word) if len(word) > width else word for word in text.split(" ")]
    wrapped = textwrap.wrap(" ".join(words), width, break_on_hyphens=False)
    return "\n".join(wrapped[:lines]) + ("…" if len(wrapped) > lines else "")
