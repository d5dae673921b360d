"""A state as a checkpoint gives it back."""

import json

import numpy as np


def stored(state):
    """Through strict JSON, with arrays copied and read-only. Anything else in the state fails."""
    if isinstance(state, np.ndarray):
        assert state.dtype.kind in "biuf"
        copy = state.copy()
        copy.flags.writeable = False
        return copy
    if isinstance(state, dict):
        assert all(isinstance(key, str) for key in state)
        return {key: stored(value) for key, value in state.items()}
    if isinstance(state, list):
        return [stored(value) for value in state]
    assert state is None or type(state) in (bool, int, float, str)
    return json.loads(json.dumps(state, allow_nan=False))
