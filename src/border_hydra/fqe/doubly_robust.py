"""Correcting a fitted value by its errors on episodes that it was not fitted to (Kallus and Uehara 2020).

    value = mean Q(s₀, π(s₀)) + Σ w·(r + γ·Q(s′, π(s′)) − Q(s, a)) / episodes

w is how much more often, with discounting, the policy would take a row's step than the log did. The result is
right if either Q or w is, and as it is a sum over episodes, their spread gives its error.
"""

from typing import NamedTuple

import numpy as np

from border_hydra.fqe.fit import Fit
from border_hydra.fqe.inputs import Inputs, Pairs

_CHUNK = 16_384
_ROWS_PER_FEATURE = 20
_FAINT = 1e-3  # features that vary less than this share of the mean are left out


class Corrected(NamedTuple):
    """An estimate, in multiples of `Scale.unit`."""

    value: float
    errors: np.ndarray  # each episode's part in its error. The sum of their squares is its variance
    weights: np.ndarray  # w, of the policy's rows


def corrected(inputs: Inputs, pairs: Pairs, fits: list[Fit], gamma: float, unit: float) -> Corrected:
    data, rows, starts = inputs.data, pairs.rows, inputs.starts
    carry, reward = gamma * ~data.terminated[rows], data.reward[rows] / unit
    (now, after, weights), at_start = np.zeros((3, len(rows))), np.zeros(len(starts))
    for fold, fit in enumerate(fits):
        own, own_starts = inputs.fold[rows] == fold, inputs.fold[starts] == fold
        mixture = _weights_by_features(inputs, pairs, fit, np.flatnonzero(~own), starts[~own_starts], gamma)
        for part in _chunks(np.flatnonzero(own)):
            now[part], features = fit.values_and_features(inputs.joined(inputs.obs, pairs.logged, rows[part]))
            after[part] = fit.values_and_features(
                inputs.joined(inputs.next_obs, pairs.following, rows[part])
            )[0]
            weights[part] = pairs.rarity[part] * (features @ mixture)
        for part in _chunks(np.flatnonzero(own_starts)):
            at_start[part] = fit.values_and_features(inputs.joined(inputs.obs, pairs.own, starts[part]))[0]
    if data.terminated.all():
        # A fit that has memorised noise only adds to the error, so it counts as far as it predicts.
        trust = np.clip(np.cov(now, reward)[0, 1] / max(now.var(), 1e-12), 0, 1)
        now, at_start = (reward.mean() + trust * (each - now.mean()) for each in (now, at_start))
        if has_propensities(inputs) and pairs.own is not None and data.propensity is not None:
            weights = 1 / data.propensity[rows].astype(np.float64)

    def by_episode(some: np.ndarray, values: np.ndarray | None) -> np.ndarray:
        return np.bincount(inputs.episode[some], values, inputs.episodes)

    totals = by_episode(starts, at_start) + by_episode(rows, weights * (reward + carry * after - now))
    value = totals.sum() / len(starts)
    return Corrected(float(value), (totals - value * by_episode(starts, None)) / len(starts), weights)


def has_propensities(inputs: Inputs) -> bool:
    """Tell whether w is known: each row is a choice of its own, whose probability was logged."""
    data = inputs.data
    return data.propensity is not None and inputs.actions.kind != "continuous" and bool(data.terminated.all())


def _weights_by_features(
    inputs: Inputs, pairs: Pairs, fit: Fit, places: np.ndarray, starts: np.ndarray, gamma: float
) -> np.ndarray:
    """Return α, with which w = rarity·α·φ(s, a) for the fit's features φ, from these `places` in the rows.

    Under the policy, the flow into each feature equals the flow out: Σ w·(φ − γ·φ′) = Σ φ(s₀, π(s₀)).
    """
    spread = flow = source = np.zeros(())
    for part in _chunks(places):
        rows = pairs.rows[part]
        now = fit.values_and_features(inputs.joined(inputs.obs, pairs.logged, rows))[1]
        after = fit.values_and_features(inputs.joined(inputs.next_obs, pairs.following, rows))[1]
        weighted = pairs.rarity[part, None] * now
        spread = spread + now.T @ weighted
        flow = flow + (now - gamma * ~inputs.data.terminated[rows, None] * after).T @ weighted
    for part in _chunks(starts):
        source = source + fit.values_and_features(inputs.joined(inputs.obs, pairs.own, part))[1].sum(axis=0)
    # The weights' sum is a slow mode of its own, so the constant is kept exact and the rest is whitened.
    spread = spread / spread[-1, -1]
    mean = spread[-1]
    sizes, axes = np.linalg.eigh((spread - np.outer(mean, mean))[:-1, :-1])
    kept = np.flatnonzero(sizes > _FAINT * sizes.mean() + 1e-12)[::-1][: len(places) // _ROWS_PER_FEATURE]
    whiten = axes[:, kept] / np.sqrt(sizes[kept])
    basis = np.block([[whiten, np.zeros((len(whiten), 1))], [-mean[:-1] @ whiten, np.ones(1)]])
    return basis @ np.linalg.lstsq(basis.T @ flow @ basis, basis.T @ source)[0]


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK)]
