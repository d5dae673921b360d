"""The aggregates of Agarwal et al. 2021, "Deep RL at the Edge of the Statistical Precipice"."""

from collections.abc import Mapping, Sequence

import numpy as np

RESAMPLES = 10_000
_VALUES_PER_CHUNK = 2_000_000


def iqm(scores: np.ndarray) -> np.ndarray:
    """The mean along the last axis, without the lowest and highest quarter (rounded down)."""
    n = scores.shape[-1]
    return np.sort(scores, axis=-1)[..., n // 4 : n - n // 4].mean(axis=-1)


def iqm_interval(tasks: Sequence[np.ndarray], resamples: int = RESAMPLES) -> np.ndarray:
    """The 95% percentile bootstrap interval of the IQM, resampling runs within each task.

    Each task's scores are (..., runs) and the result is (2, ...). The same scores give the same interval.
    """
    rng = np.random.default_rng(0)
    ordered = [np.sort(scores, axis=-1) for scores in tasks]
    chunk = max(1, _VALUES_PER_CHUNK // sum(scores.size for scores in ordered))
    estimates = []
    for done in range(0, resamples, chunk):
        count = min(chunk, resamples - done)
        drawn = [s.take(rng.integers(s.shape[-1], size=(count, s.shape[-1])), axis=-1) for s in ordered]
        estimates.append(iqm(np.concatenate(drawn, axis=-1)))
    return np.quantile(np.concatenate(estimates, axis=-1), [0.025, 0.975], axis=-1)


def improvement_matrix(groups: Sequence[Mapping[str, np.ndarray]]) -> np.ndarray:
    """[i, j] is the probability that a run of group i beats a run of group j, a tie counting half.

    A group maps tasks to scores. The probability is averaged over the tasks that both have: NaN for none.
    """
    total = np.zeros((len(groups), len(groups)))
    shared = np.zeros(total.shape, np.int32)
    for task in {task: None for group in groups for task in group}:
        members = np.array([i for i, group in enumerate(groups) if len(group.get(task, ()))], int)
        if not len(members):
            continue
        sizes = np.array([len(groups[i][task]) for i in members])
        starts = np.cumsum(sizes) - sizes
        everyone = np.concatenate([groups[i][task] for i in members])
        for i in members:
            own = np.sort(groups[i][task])
            not_above = (own.searchsorted(everyone, "left") + own.searchsorted(everyone, "right")) / 2
            total[i, members] += 1 - np.add.reduceat(not_above, starts) / (sizes * len(own))
            shared[i, members] += 1
    return np.divide(total, shared, out=np.full_like(total, np.nan), where=shared > 0)


def profile(tasks: Sequence[np.ndarray], thresholds: np.ndarray, resamples: int = 1_000) -> np.ndarray:
    """The share of runs above each threshold, averaged over the tasks, and the ends of its 95% band."""
    rng = np.random.default_rng(0)
    above = [np.sort(scores)[:, None] > thresholds for scores in tasks]  # (runs, thresholds)
    weights = [
        rng.multinomial(len(own), np.full(len(own), 1 / len(own)), resamples) / len(own) for own in above
    ]
    drawn = np.mean([weight @ own for weight, own in zip(weights, above, strict=True)], axis=0)
    return np.stack(
        [np.mean([own.mean(axis=0) for own in above], axis=0), *np.quantile(drawn, [0.025, 0.975], axis=0)]
    )
