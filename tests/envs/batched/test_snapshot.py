from types import SimpleNamespace

import numpy as np

from border_hydra.envs.batched.snapshot import capture, restore


def test_a_simulator_with_a_name_from_a_numpy_array_is_restored():
    (name,) = np.array(["corridor"])
    rebuilt = SimpleNamespace(name=name, steps=0)
    assert restore(rebuilt, capture(SimpleNamespace(name=name, steps=7)))
    assert rebuilt.steps == 7
