"""Finding the categories in a column of text."""

import logging
import math

import numpy as np

from border_hydra.datasets.tables.columns import Column
from border_hydra.datasets.tables.text import natural_key
from border_hydra.envs.spaces.labels import Labels, folded

log = logging.getLogger("border_hydra")

_MOST_LABELS = 1_000  # each is an input or an output of the networks


def labels_of(column: Column, known: Labels | None) -> Labels:
    """Add a column's categories to any `known` ones. Of a word's spellings, the commonest stands for all."""
    text = column.values
    if math.prod(text.shape[1:]) != 1:
        raise column.error("holds several texts in each row. Give each a column of its own.")
    if len(text.labels) > _MOST_LABELS:
        raise column.error(
            f"holds {len(text.labels):,} different texts, such as {text.labels[0]!r}, and {_MOST_LABELS:,} "
            "categories are the most. Group them, turn them into numbers, or leave the column out."
        )
    counts = np.bincount(text.codes.ravel(), minlength=len(text.labels))
    by_count = [text.labels[code] for code in np.argsort(-counts, kind="stable")]
    spellings: dict[str, str] = {}
    for label in (*map(str, known.labels if known else ()), *by_count):
        if (usual := spellings.setdefault(label if text.declared else folded(label), label)) != label:
            log.info(f"In column '{column.name}', {label!r} is read as {usual!r}.")
    labels = sorted(spellings.values(), key=natural_key)
    if known is None:
        log.info("Column '%s' is read as %d categories, such as %r.", column.name, len(labels), labels[0])
    return Labels(labels)
