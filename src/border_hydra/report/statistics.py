"""The aggregates of Agarwal et al. 2021, "Deep RL at the Edge of the Statistical Precipice".

Their bootstrap intervals are far too narrow with few seeds, so the intervals here are t intervals.
"""

from collections.abc import Mapping, Sequence

import numpy as np


def iqm(scores: np.ndarray) -> np.ndarray:
    """Compute the interquartile mean along the last axis, dropping a quarter (rounded down) at each end."""
    n = scores.shape[-1]
    return np.sort(scores, axis=-1)[..., n // 4 : n - n // 4].mean(axis=-1)


def iqm_interval(tasks: Sequence[np.ndarray]) -> np.ndarray:
    """Compute Yuen's (1974) 95% t interval for a trimmed mean, from the variance within tasks.

    Each task's scores are (..., runs) and the result is (2, ...). With one run on a task it has no width.
    """
    from scipy.special import stdtrit

    pooled = np.sort(np.concatenate(tasks, axis=-1), axis=-1)
    centres, n = [iqm(pooled)], pooled.shape[-1]
    if min(scores.shape[-1] for scores in tasks) < 2:
        return np.stack(centres * 2)
    if len(tasks) > 1:  # where tasks differ in level, rounding the quarters down shifts the IQM
        shares = np.diff(np.arange(n + 1).clip(n / 4, 3 * n / 4)) / (n / 2)
        centres.append(centres[0] + (pooled - centres[0][..., None]) @ shares)

    def half_width(trimmed: int) -> np.ndarray:
        low, high, kept = pooled[..., trimmed, None], pooled[..., n - 1 - trimmed, None], n - 2 * trimmed
        winsorized = [scores.clip(low, high) for scores in tasks]
        squares = sum(each.shape[-1] * (each - each[..., :1]).var(axis=-1, ddof=1) for each in winsorized)
        freedom = max((n - len(tasks)) * (kept - 1) / (n - 1), 1)
        # Yuen's is a little too narrow for few skewed scores. Taking n for its n − 1 mends that.
        squares = squares if trimmed else squares * (n - 1) / n
        return stdtrit(freedom, 0.975) * np.sqrt(squares / (kept * (kept - 1)))

    width = half_width(sum(scores.shape[-1] // 4 for scores in tasks))
    width = np.where(width > 0, width, half_width(0))  # most runs at a task's ceiling do not make it certain
    return np.stack([np.min(centres, axis=0) - width, np.max(centres, axis=0) + width])


def improvement_matrix(groups: Sequence[Mapping[str, np.ndarray]]) -> np.ndarray:
    """Compute the probability [i, j] that a run of group i beats one of group j. A tie counts half.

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


def profile(tasks: Sequence[np.ndarray], thresholds: np.ndarray) -> np.ndarray:
    """Compute the share of runs above each threshold, averaged over tasks, and a 95% Clopper–Pearson band."""
    from scipy.special import betaincinv

    share = np.mean([(scores[:, None] > thresholds).mean(axis=0) for scores in tasks], axis=0)
    runs = len(tasks) ** 2 / sum(1 / len(scores) for scores in tasks)  # as many as give that mean's variance
    above, below = share * runs, (1 - share) * runs
    low = np.where(share > 0, betaincinv(above, below + 1, 0.025), 0)
    return np.stack([share, low, np.where(share < 1, betaincinv(above + 1, below, 0.975), 1)])
