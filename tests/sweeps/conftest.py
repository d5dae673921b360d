import pytest

from tests.sweeps.helpers import all_weights, sweep


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The weights of `seed=0,1,2` on the default launcher."""
    folder = tmp_path_factory.mktemp("unbroken") / "sweep"
    assert sweep(folder, "seed=0,1,2") == 0
    found = all_weights(folder, 3)
    assert found[0] != found[1] != found[2]
    return found
