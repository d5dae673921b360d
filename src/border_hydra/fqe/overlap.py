"""Finding the episodes of a dataset that a run trained on, which would flatter its estimate."""

import hashlib

import numpy as np

from border_hydra.datasets.transitions import Transitions, row_slices
from border_hydra.errors import InputError

_RARE = 0.01  # if a smaller share of episodes recurs by chance, each one that recurs is a copy


def without_trained_episodes(data: Transitions, trained: Transitions, source: str) -> Transitions:
    """Return `data` less the episodes that are among `trained`, or refuse where that cannot be told."""
    known, own, counts = np.unique(_digests(trained), return_inverse=True, return_counts=True)
    chance = _mostly(counts[own] > 1, trained).mean()  # with few states, new episodes repeat old rows too
    seen = _mostly(np.isin(_digests(data), known), data)
    spread = 4 * np.sqrt(chance * (1 - chance) * (1 / len(seen) + 1 / len(trained.starts)))
    if seen.all() if chance < _RARE else seen.mean() > chance + spread + _RARE:
        raise InputError(
            f"{seen.sum():,} of the {len(seen):,} episodes of {source} are among those that the run trained "
            "on, and would flatter it. Name only new data with --dataset SOURCE."
        )
    if chance >= _RARE or not seen.any():
        return data
    return data.select(np.repeat(~seen, np.diff(data.starts, append=len(data))))


def _digests(data: Transitions) -> np.ndarray:
    """A number for each row's observation and action. Rewards may have been rescaled for training."""
    digests = [
        hashlib.blake2b(obs.tobytes() + action.tobytes(), digest_size=8).digest()
        for rows in row_slices(data.obs)
        for obs, action in zip(data.obs[rows], data.action[rows], strict=True)
    ]
    return np.frombuffer(b"".join(digests), np.uint64)


def _mostly(flags: np.ndarray, data: Transitions) -> np.ndarray:
    """Flag the episodes in which over half of the rows are flagged."""
    return 2 * np.add.reduceat(flags.astype(np.int64), data.starts) > np.diff(data.starts, append=len(data))
