"""Every agent, in every way the engine runs it, against plain PyTorch with torch.optim."""

import pytest

from border_hydra.config.agents import REGISTRY
from tests.engine.toy import (
    assert_explores_plainly,
    assert_same_bits,
    assert_trains_plainly,
    bound,
    real_agents,
    run,
)

every_agent = pytest.mark.parametrize("kind", REGISTRY)
alone_and_packed = pytest.mark.parametrize("size", [1, 3], ids=["alone", "packed"])


def check(kind, size, compile, pixels=False):
    engine = assert_trains_plainly(lambda: real_agents(kind, size, pixels), compile, updates=range(1, 5))
    assert_explores_plainly(engine)
    return engine


@every_agent
@alone_and_packed
def test_eager(kind, size):
    check(kind, size, False)


@pytest.mark.slow
@every_agent
def test_traced(kind, graphs):
    delayed = getattr(check(kind, 3, "inductor").agents[0].config, "policy_delay", 1) > 1
    assert len(graphs) == 2 + delayed  # the update, the exploration, and any update without the actor


@pytest.mark.slow
@every_agent
@alone_and_packed
def test_compiled(kind, size, caplog):
    assert check(kind, size, True).compiler == "native"
    assert "eagerly" not in caplog.text


@pytest.mark.slow
@every_agent
def test_compiled_by_inductor(kind, caplog):
    assert check(kind, 3, "inductor").compiler == "inductor"
    assert "eagerly" not in caplog.text


@pytest.mark.parametrize("compile", [False, "native", pytest.param("inductor", marks=pytest.mark.slow)])
def test_pixels(compile):
    check("dqn", 2, compile, pixels=True)


@pytest.mark.slow
@every_agent
def test_a_compiled_member_has_the_bits_that_it_would_have_alone(kind):
    pack = run(bound(real_agents(kind, 3), True), range(1, 5))
    for member in range(3):
        alone = run(bound(real_agents(kind, 3)[member : member + 1], True), range(1, 5), seeds=[member])
        assert_same_bits(pack.agents[member], alone.agents[0])
