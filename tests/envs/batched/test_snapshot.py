from types import SimpleNamespace

import numpy as np

from border_hydra.envs.batched.snapshot import capture, restore


def test_a_word_that_a_simulator_drew_with_numpy_is_restored():
    left, right = np.array(["left", "right"])
    rebuilt = SimpleNamespace(goal=left, route=[left], steps=0)
    assert restore(rebuilt, capture(SimpleNamespace(goal=right, route=[left, right], steps=7)))
    assert vars(rebuilt) == {"goal": "right", "route": ["left", "right"], "steps": 7}
