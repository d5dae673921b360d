import sys

import pytest
import torch

from border_hydra.engine.backends import cpu
from tests.engine.toy import assert_trains_plainly, bound, real_agents, run, unequal_toys

TOY_WORK = 6 * (20 + 12 + 8)  # its batch size, and its three layers' parameters


def test_a_pack_in_uneven_chunks(monkeypatch):
    monkeypatch.setattr(cpu, "STACKED_WORK", 2 * TOY_WORK)
    assert cpu.chunk_size(unequal_toys(), compiled=False) == 2
    assert_trains_plainly(unequal_toys)


def test_a_small_eager_pack_runs_member_by_member(monkeypatch):
    monkeypatch.setattr(cpu, "FEWEST_STACKED_EAGERLY", 4)
    assert [cpu.chunk_size(unequal_toys(), compiled) for compiled in (False, True)] == [1, 3]
    assert_trains_plainly(unequal_toys)


def test_chunks_share_one_graph(monkeypatch, graphs):
    monkeypatch.setattr(cpu, "STACKED_WORK", 2 * TOY_WORK)
    assert cpu.chunk_size(unequal_toys(), compiled=True) == 1
    assert_trains_plainly(lambda: unequal_toys(actor_every=1), compile="inductor")
    assert len(graphs) == 1


def test_denormals_are_flushed_within_an_update_alone():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        engine = bound(unequal_toys(actor_every=1))
        state = engine.state_dict(0)
        state["tensors"]["exp_avg.0"][-1] = 1e-40  # in the padding, where gradients are 0
        run(engine, [1])
    finally:
        torch.set_num_threads(threads)
    assert sys.float_info.min / 2 > 0
    if not torch.set_flush_denormal(False):
        pytest.skip("this processor cannot flush denormals")
    assert engine.state_dict(0)["tensors"]["exp_avg.0"][-1] == 0


def test_a_packs_weight_gradients_are_not_copied_to_be_turned(graphs):
    assert_trains_plainly(lambda: real_agents("bc", 3), compile="inductor")
    targets = [node.target for node in graphs[0].graph.nodes]
    assert torch.ops.aten.bmm.default in targets
    assert torch.ops.aten.clone.default not in targets
