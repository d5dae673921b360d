"""`network.memory` for the agents that learn from replay, from its cell to an export."""

import runpy
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch import nn
from torch.testing import assert_close

import border_hydra
from border_hydra.commands.main import main
from border_hydra.config.parts import NetworkConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.interop.border_export import export_border
from border_hydra.networks.history import History
from tests.agents.helpers import shaken
from tests.envs.batched.corridors import CONVENTIONS, TEAM, as_overrides
from tests.networks.test_memory import CUE, Cue
from tests.training.tiny import DQN, SAC, interrupted_and_resumed, summary, train, write_dataset

GRU = ("network.memory=gru", "network.memory_size=8", "agent.sequence_length=4")


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_sequences_and_single_steps_are_those_of_pytorchs_cells(kind):
    history = shaken(
        History(Spaces(Box(-9, 9, (3,)), Discrete(2)), NetworkConfig(memory=kind, memory_size=4))
    )
    rng = torch.Generator().manual_seed(0)
    obs, first = torch.randn(6, 5, 3, generator=rng), torch.randn(5, history.width, generator=rng)
    action, ends = torch.randint(2, (6, 5), generator=rng), (torch.rand(6, 5, generator=rng) < 0.3).float()
    batch = SimpleNamespace(obs=obs.flatten(0, 1), action=action.flatten(), ends=ends.flatten(), memory=first)
    whole = [each.unflatten(0, (6, 5)) for each in history.unroll(batch, 6)]
    cell, ours = (nn.GRUCell if kind == "gru" else nn.LSTMCell)(5, 4), history.cell
    weights = {"weight_ih": ours.weight_in[0].T, "weight_hh": ours.weight_hidden[0].T}
    cell.load_state_dict(weights | {"bias_ih": ours.bias[0, 0], "bias_hh": 0 * cell.bias_hh})
    state, carried, before = first, first[:, :-2], first[:, -2:]
    for t in range(6):
        x, going = torch.cat([obs[t], before], 1), 1 - ends[t, :, None]
        carried = cell(x, carried) if kind == "gru" else torch.cat(cell(x, carried.chunk(2, dim=1)), 1)
        expected, stepped = [torch.cat([obs[t], carried[:, :4]], 1), carried], history(obs[t], state)
        assert_close([[each[t] for each in whole], list(stepped)], [expected, expected])
        state = history.next_state(stepped[1], action[t]) * going
        carried, before = carried * going, torch.eye(2)[action[t]] * going


class SteeredCue(Cue):
    """The side is named by an action's sign, and the nearer its bound, the more it pays."""

    action_space = Box(-2, 2, (1,))

    def step(self, action):
        obs, _, over, _, info = super().step(0)
        return obs, float(over * action[0] * (self.side - 0.5)), over, False, info


gym.register("SteeredCue-v0", SteeredCue)
STEERED = f"env.id={__name__}:SteeredCue-v0"
LEARNING = ("network.units=[16]", "agent.batch_size=32", "optimizer.lr=0.01", "buffer.capacity=2000")
LEARNING += ("trainer.max_opts=500", "trainer.warmup_period=300", "trainer.eval_interval=null")
LEARNING += ("evaluation.episodes=48",)


@pytest.mark.slow
def test_the_task_needs_a_memory(tmp_path):
    assert train(tmp_path, "agent=dqn", CUE, *LEARNING).score < 0.7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "task", "kind"),
    [("dqn", CUE, "gru"), ("sac", CUE, "gru"), ("sac", STEERED, "lstm"), ("td3", STEERED, "gru")],
    ids=["dqn", "discrete-sac", "sac", "td3"],
)
def test_it_remembers_in_evaluation_a_policy_and_the_exports(agent, task, kind, tmp_path):
    """Without the cue, 0.5 is to be had for a choice, and 0 for a steered side."""
    run, memory = tmp_path / "run", (f"network.memory={kind}", "network.memory_size=8")
    assert train(run, f"agent={agent}", task, *LEARNING, *memory).score > 0.75
    policy, env = border_hydra.load_policy(run, trust=True), Cue() if task == CUE else SteeredCue()
    for form in ("numpy", "onnx"):
        assert main(["export", str(run), "--trust", f"--format={form}", f"--out={tmp_path / form}"]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "onnx")
    exported = runpy.run_path(str(tmp_path / "numpy/policy.py"))["Policy"]()
    for seed in range(8):
        obs, over = env.reset(seed=seed)[0], False
        state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
        policy.reset(), exported.reset()
        while not over:
            (action,), state = session.run(None, {"obs": obs[None], "state.memory": state})
            value = policy.q_values(obs, action)
            np.testing.assert_allclose([policy(obs), exported(obs)], [action, action], atol=1e-4)
            obs, reward, over, _, _ = env.step(action)
        assert reward > 0.5 and value == pytest.approx(reward, abs=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("agent", [DQN, SAC], ids=["dqn", "sac"])
def test_it_compiles_packs_and_resumes_exactly(agent, tmp_path):
    given = (*agent, *GRU, "compile=true", "n_seeds=2", "env.n_envs=2", "env.max_episode_steps=7")
    cut, whole = interrupted_and_resumed(
        tmp_path, [("env step", 7), ("update", 20)], *given, "buffer.capacity=24"
    )
    assert cut == whole and whole[0]["last"] != whole[1]["last"]
    assert summary(tmp_path / "cut/seed-0")["compiled"]


def test_images_are_encoded_before_the_memory_and_both_are_trained(tmp_path):
    given = ("agent=dqn", "env.id=MinAtar/Breakout-v1", "network=cnn", *GRU, "trainer.max_opts=2")
    for name, lr in (("still", 0), ("moved", 0.1)):
        train(tmp_path / name, *given, f"optimizer.lr={lr}")
    still, moved = (
        dict(border_hydra.load_policy(tmp_path / name, "last").agent.episode_memory.named_parameters())
        for name in ("still", "moved")
    )
    assert any(name.startswith("encoder.") for name in still)
    assert not any(torch.equal(still[name], moved[name]) for name in still)


def test_border_cannot_take_it(tmp_path):
    train(tmp_path / "run", *DQN, *GRU, "trainer.max_opts=1")
    with pytest.raises(InputError, match="memory=gru"):
        export_border(tmp_path / "run", tmp_path / "out")


@pytest.mark.parametrize(
    ("given", "message", "way_out"),
    [
        ("buffer.n_step=3", "no n-step returns", "buffer.n_step=1"),
        ("buffer=prioritized", "priorities", "buffer=uniform"),
        ("agent.batch_size=10", "must divide", "agent.batch_size=12"),
        ("agent.burn_in=4", "above agent.burn_in=4", None),
        ("+critic.q_config.memory_size=3", "share one memory", None),
        ("agent=tqc", "is for agent=ppo, dqn, sac or td3", None),
    ],
)
def test_what_it_cannot_go_with_is_refused(given, message, way_out, tmp_path):
    with pytest.raises(InputError, match=message) as refusal:
        train(tmp_path, *SAC, *GRU, given)
    if way_out:
        assert way_out in str(refusal.value)
        assert train(tmp_path, *SAC, *GRU, given, way_out, "trainer.max_opts=1").status == "finished"


def test_a_dataset_is_refused(tmp_path):
    with pytest.raises(InputError, match="which no dataset holds"):
        train(tmp_path / "run", *SAC, *GRU, f"dataset.source={write_dataset(tmp_path / 'data.npz', 0)}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        ("agent=droq", "env.id=Pendulum-v1"),
        ("agent=simba", "env.id=Pendulum-v1"),
        ("agent=td3", "env.id=Pendulum-v1", "compile=true"),
        (
            "agent=dqn",
            "agent.dueling=true",
            *as_overrides(*CONVENTIONS["next-step"]),
            "env.kwargs.masked=info",
        ),
        ("agent=sac", *as_overrides(*TEAM)),
    ],
    ids=["droq", "simba", "td3-compiled", "masked-simulator", "team"],
)
def test_it_goes_with_other_options(given, tmp_path):
    result = train(tmp_path, *GRU, *given, "env.max_episode_steps=null", "trainer.max_opts=4")
    assert result.status == "finished" and (tmp_path / "last/memory.pt").exists()
    assert summary(tmp_path)["compiled"] == ("compile=true" in given)
