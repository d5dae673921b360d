"""`evaluation.score`: the metric that picks `best/`, scores a job and ranks it in a report."""

from typing import Any

RETURN, ESTIMATE = "eval/return", "eval/estimate"
OF_LOSSES = "A lower loss need not mean a better policy, above all where a setting is a factor in that loss."


def sign_of(metric: str) -> int:
    """Times this, a higher score is a better one."""
    return -1 if metric.startswith("holdout/") else 1


def name_of(metric: str) -> str:
    return {RETURN: "return", ESTIMATE: "estimated return"}.get(metric, metric)


def normalized_score(value: Any, reference: tuple[float, float]) -> Any:
    """Of a return or an array of them: 0 at the first reference score, and 100 at the second."""
    return 100 * (value - reference[0]) / (reference[1] - reference[0])
