"""Single transitions, in which tests write what they expect, and the blocks of steps that the code takes."""

from typing import Any, NamedTuple

import numpy as np

from border_hydra.envs.steps import Steps

ARRAYS = ("obs", "action", "reward", "next_obs", "terminated", "truncated")


class Transition(NamedTuple):
    env: int
    obs: Any
    action: Any
    reward: float
    next_obs: Any
    terminated: bool
    truncated: bool
    episode: dict | None = None
    extras: dict | None = None
    goal: Any = None


def block(*rows):
    """Of transitions from neighbouring copies."""
    return Steps(
        range(rows[0].env, rows[-1].env + 1),
        *(np.array([getattr(row, name) for row in rows]) for name in ARRAYS),
        {name: np.array([row.extras[name] for row in rows]) for name in rows[0].extras or ()},
        {row.env: row.episode for row in rows if row.episode},
        [row.goal for row in rows if row.goal],
    )


def random_blocks(rows, rng):
    """The transitions in order, as lists of random lengths that each make a block."""
    cuts = [i for i in range(1, len(rows)) if rows[i].env != rows[i - 1].env + 1 or rng.random() < 0.3]
    return [rows[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(rows)], strict=True)]


def transitions(steps):
    return [
        Transition(
            copy,
            *(getattr(steps, name)[row] for name in ARRAYS),
            steps.episodes.get(copy),
            {name: values[row] for name, values in steps.extras.items()},
            steps.goals[row] if steps.goals else None,
        )
        for row, copy in enumerate(steps.copies)
    ]
