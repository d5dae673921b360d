import copy

import numpy as np
import pytest
import torch

from border_hydra.config.agents import REGISTRY
from border_hydra.engine.inputs import MAX_IN_FLIGHT, Inputs
from border_hydra.training.hardware import repeatable_torch
from tests.engine.toy import (
    assert_explores_plainly,
    assert_same_bits,
    assert_trains_plainly,
    bound,
    real_agents,
    run,
    unequal_toys,
)

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]
both_ways = pytest.mark.parametrize("compile", [False, True], ids=["eager", "compiled"])
alone_and_packed = pytest.mark.parametrize("size", [1, 3], ids=["alone", "packed"])


@pytest.fixture(autouse=True)
def _as_in_a_run():
    with repeatable_torch(1):
        yield


@both_ways
@alone_and_packed
@pytest.mark.parametrize("kind", REGISTRY)
def test_agrees_with_plain_pytorch_on_the_cpu(kind, size, compile, caplog):
    engine = assert_trains_plainly(lambda: real_agents(kind, size), compile, "cuda:0", range(1, 5))
    assert_explores_plainly(engine)
    assert "eagerly" not in caplog.text


@both_ways
def test_pixels(compile):
    assert_trains_plainly(lambda: real_agents("dqn", 2, pixels=True), compile, "cuda:0", range(1, 5))


@both_ways
def test_phases_that_skip_updates(compile):
    assert_trains_plainly(unequal_toys, compile, "cuda:0")


@both_ways
@alone_and_packed
def test_an_update_never_waits_for_the_device(size, compile):
    engine = run(bound(unequal_toys()[:size], compile, "cuda:0"), [1, 2])
    torch.cuda.set_sync_debug_mode("error")
    try:
        run(engine, range(3, 7))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert engine.state_dict(0)["optimizers"][0]["groups"][0]["step"] == 6


def test_a_compiled_update_is_one_graph_launch():
    engine = run(bound(unequal_toys(), True, "cuda:0"), [1])
    with torch.profiler.profile() as profile:
        engine.update(2, [np.random.default_rng(0)] * 3)
    launches = [event.name for event in profile.events() if "Launch" in event.name]
    assert launches == ["cudaGraphLaunch"]


def test_inputs_arrive_whole_when_the_host_runs_ahead():
    inputs = Inputs({"x": ((), torch.int64)}, torch.device("cuda:0"), 1000)
    seen = torch.zeros(3 * MAX_IN_FLIGHT, 1000, dtype=torch.int64, device="cuda:0")
    torch.cuda._sleep(200_000_000)
    for i, row in enumerate(seen):
        inputs.arrays["x"].fill(i)
        inputs.send()
        row.copy_(inputs.tensors["x"])
    assert torch.equal(seen.cpu(), torch.arange(len(seen))[:, None].expand_as(seen))


@both_ways
def test_resumes_bit_for_bit_beside_a_diverged_member(compile):
    def poison(update, batches):
        batches[1]["reward"][0] = np.nan

    whole = run(bound(unequal_toys(), compile, "cuda:0"), range(1, 4))
    resumed = bound(unequal_toys(), compile, "cuda:0")
    for member in range(3):
        resumed.load_state_dict(member, copy.deepcopy(whole.state_dict(member)))
    run(whole, range(4, 9))
    run(resumed, range(4, 9), edit=poison)
    assert resumed.diverged() == {1: ("critic", 4)}
    assert_same_bits(whole.agents[0], resumed.agents[0])
    assert_same_bits(whole.agents[2], resumed.agents[2])
