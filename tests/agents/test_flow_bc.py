import runpy

import numpy as np
import pytest
import torch

import border_hydra
from benchmarks.results.tasks import Wall
from border_hydra.agents import Chunk, DataSpec
from border_hydra.agents.core.batch import batch_type
from border_hydra.buffers.replay import dataset_batch
from border_hydra.commands.main import main
from border_hydra.datasets.transitions import Transitions
from tests.agents.helpers import CONTINUOUS, as_arrays, make_agent, make_batch, make_noise, mlp, shaken
from tests.training import tiny


def test_a_chunk_stops_at_its_episodes_end():
    obs, action, ends = np.zeros((5, 4), np.float32), np.float32(np.c_[range(5), range(5)]), np.arange(5) == 2
    data = Transitions(obs, action, np.zeros(5, np.float32), obs, ends, ends)
    batch = dataset_batch(data, np.array([0, 1, 4]), DataSpec(derived={"c": Chunk("action", 3)}), CONTINUOUS)
    assert batch["c"][..., 0].tolist() == [[0, 1, 2], [1, 2, 2], [4, 4, 4]]
    assert batch["c_valid"].tolist() == [[1, 1, 1], [1, 1, 0], [1, 0, 0]]


def test_the_loss_by_hand():
    agent = shaken(make_agent({"kind": "flow_bc", "chunk": 3}, CONTINUOUS))
    chunk, valid = torch.randn(16, 3, 2, generator=torch.Generator().manual_seed(5)), torch.ones(16, 3).tril()
    batch, noise = (
        batch_type(("chunk", "chunk_valid"))(*make_batch(CONTINUOUS), chunk, valid),
        make_noise(agent.update_noise()),
    )
    a, start, time = chunk.numpy(), noise["start"].numpy(), noise["time"].numpy()
    x = (1 - time[..., None]) * start + time[..., None] * a
    out = mlp(
        as_arrays(agent.weight_files()["flow.pt"]), "", np.c_[batch.obs, x.reshape(16, 6), 4 * time - 2]
    )
    errors = np.square(out.reshape(16, 3, 2) - a).mean(axis=2) * batch.weight.numpy()[:, None]
    assert agent.flow_loss(batch, noise).value.item() == pytest.approx(errors[valid.numpy() > 0].mean(), 1e-5)


def test_a_chunk_is_played_out_before_the_next_is_drawn():
    agent, obs = shaken(make_agent({"kind": "flow_bc", "chunk": 3}, CONTINUOUS)), make_batch(CONTINUOUS).obs
    blank = state = {"plan": torch.zeros(16, 3, 2), "planned": torch.zeros(16, 1)}
    first = agent.act(obs, blank)
    for step in range(4):
        acted = agent.act(obs + step, state)
        expected = first.state["plan"][:, step - 1] if step < 3 else agent.act(obs + 3, blank).action
        assert torch.equal(acted.action, expected)
        state = acted.state


def successes(act, reset):
    env, total = Wall(), 0
    for seed in range(100):
        (obs, _), ended = env.reset(seed=seed + 10_000), False
        reset()
        while not ended:
            obs, reward, ended, *_ = env.step(act(obs))
        total += reward
    return total


@pytest.mark.slow
def test_it_takes_one_of_two_ways_where_bc_takes_neither_and_so_do_its_exports(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    given = ["network.units=[64,64,64]", "trainer.max_opts=10000", "logger=none"]
    for name, agent in (("bc", ["agent=bc"]), ("flow", ["agent=flow_bc", "agent.chunk=2"])):
        border_hydra.train(
            [*agent, *given, f"hydra.run.dir={tmp_path / name}"], dataset=Wall.demonstrations(200)
        )
    bc, flow = (border_hydra.load_policy(tmp_path / name) for name in ("bc", "flow"))
    assert successes(bc, bc.reset) < 30 and successes(flow, flow.reset) > 90

    for kind in ("onnx", "numpy"):
        assert main(["export", str(tmp_path / "flow"), "--format", kind, "--out", str(tmp_path / kind)]) == 0
    exported = runpy.run_path(str(tmp_path / "numpy/policy.py"))["Policy"](seed=0)
    assert successes(exported, exported.reset) > 90
    exported.reset()
    blank = {"obs": (2,), "state.plan": (2, 1), "state.planned": (1,)}
    inputs = {name: np.zeros((400, *shape), np.float32) for name, shape in blank.items()}
    for drawn in (
        exported(inputs["obs"]),
        runtime.InferenceSession(tmp_path / "onnx").run(["action"], inputs)[0],
    ):
        assert 0.3 < np.mean(drawn > 0.3) < 0.7 and 0.3 < np.mean(drawn < -0.3) < 0.7


@pytest.mark.slow
def test_a_compiled_pack_resumes_exactly(tmp_path):
    np.savez(tmp_path / "wall.npz", **Wall.demonstrations(20))
    task = ("env._target_=benchmarks.results.tasks.Wall", f"dataset.source={tmp_path}/wall.npz")
    given = ("agent=flow_bc", "agent.chunk=2", *task, "n_seeds=2", "compile=true")
    cut, whole = tiny.interrupted_and_resumed(tmp_path, [("update", 20)], *given)
    assert cut == whole
