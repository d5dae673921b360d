"""Describes `evaluation.score`, the metric that picks `best/`, scores a job and ranks it in a report."""

from typing import Any

RETURN, ESTIMATE = "eval/return", "eval/estimate"
LOSS_CAVEAT = (
    "A lower loss need not mean a better policy, above all where a setting is a factor in that loss."
)


def sign_of(metric: str) -> int:
    """Return 1 if higher values of the metric are better, and -1 if lower ones are."""
    return -1 if metric.startswith("holdout/") else 1


def name_of(metric: str) -> str:
    """Return the metric's name in running text."""
    return {RETURN: "return", ESTIMATE: "estimated return"}.get(metric, metric)


def normalized_score(value: Any, reference: tuple[float, float]) -> Any:
    """Rescale a return, or an array of them, so that the two reference scores become 0 and 100."""
    return 100 * (value - reference[0]) / (reference[1] - reference[0])
