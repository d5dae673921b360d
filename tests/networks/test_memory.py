"""`network.memory`, against PyTorch's cells, and from a rollout to an export."""

import runpy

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
from border_hydra.config.run import DatasetConfig
from border_hydra.datasets.load import load_dataset
from border_hydra.errors import InputError
from border_hydra.networks.memory import Memory
from tests.agents.helpers import shaken
from tests.training.tiny import PPO, interrupted_and_resumed, rows, train


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_sequences_and_single_steps_are_those_of_pytorchs_cells(kind):
    memory, generator = (
        shaken(Memory((3,), NetworkConfig(memory=kind, memory_size=4))),
        torch.Generator().manual_seed(0),
    )
    x, first = torch.randn(6, 5, 3, generator=generator), torch.randn(5, memory.width, generator=generator)
    ends = (torch.rand(6, 5, generator=generator) < 0.3).float()
    whole = memory(x.flatten(0, 1), first.repeat(6, 1), ends.flatten(), steps=6)
    state, stepped = first, []
    for given, ended in zip(x, ends, strict=True):
        *outputs, state = memory(given, state)
        stepped.append(outputs)
        state = state * (1 - ended[:, None])
    for number, carried in enumerate(first.chunk(2, dim=1)):
        cell = (nn.GRUCell if kind == "gru" else nn.LSTMCell)(3, 4)
        weights = {"weight_ih": memory.weight_in[number].T, "weight_hh": memory.weight_hidden[number].T}
        cell.load_state_dict(weights | {"bias_ih": memory.bias[number, 0], "bias_hh": 0 * cell.bias_hh})
        for t in range(6):
            carried = (
                cell(x[t], carried) if kind == "gru" else torch.cat(cell(x[t], carried.chunk(2, dim=1)), 1)
            )
            expected = torch.cat([x[t], carried[:, :4]], 1)
            assert_close([whole[number][5 * t : 5 * t + 5], stepped[t][number]], [expected, expected])
            carried = carried * (1 - ends[t, :, None])


class Cue(gym.Env):
    """Shows a side, then nothing for one to three steps, and then asks for it. Guessing scores 0.5."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.left = self.np_random.integers(2), self.np_random.integers(2, 5)
        return np.float32([2 * self.side - 1, 0]), {}

    def step(self, action):
        self.left -= 1
        over = self.left < 0
        return np.float32([0, self.left == 0]), float(over and action == self.side), over, False, {}


gym.register("Cue-v0", Cue)
CUE = f"env.id={__name__}:Cue-v0"
LEARNING = f"""agent=ppo {CUE} trainer.opt_interval=256 trainer.max_opts=25 agent.n_epochs=4 optimizer.lr=0.01
    network.units=[8] trainer.eval_interval=null evaluation.episodes=60 logger=none device=cpu"""


def test_the_task_needs_a_memory(tmp_path):
    assert border_hydra.train(f"{LEARNING} hydra.run.dir={tmp_path}").score < 0.7


def after_cues(policy, act, cues, rows_reset):
    """The last actions of a batch of episodes, of which some began anew after the cue."""
    env = Cue()
    env.reset(seed=0)
    policy.reset()
    act(cues)
    policy.reset(rows=rows_reset)
    obs, _, over, _, _ = env.step(0)
    while not over:
        actions = act(np.tile(obs, (len(cues), 1)))
        obs, _, over, _, _ = env.step(0)
    return actions.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_it_remembers_in_evaluation_a_policy_the_exports_and_collect(kind, tmp_path):
    memory, run = f"network.memory={kind} network.memory_size=8 agent.sequence_length=8", tmp_path / "run"
    assert border_hydra.train(f"{LEARNING} {memory} compile={kind == 'gru'} hydra.run.dir={run}").score == 1
    for form in ("numpy", "onnx"):
        assert main(["export", str(run), "--trust", f"--format={form}", f"--out={tmp_path / form}"]) == 0
    policy, session = (
        border_hydra.load_policy(run, trust=True),
        onnxruntime.InferenceSession(tmp_path / "onnx"),
    )
    exported, env = runpy.run_path(str(tmp_path / "numpy/policy.py"))["Policy"](), Cue()
    for seed in range(12):
        obs, over, state = (
            env.reset(seed=seed)[0],
            False,
            np.zeros((1, session.get_inputs()[1].shape[1]), np.float32),
        )
        policy.reset(), exported.reset()
        while not over:
            action, state = session.run(None, {"obs": obs[None], "state.memory": state})
            assert policy(obs) == exported(obs) == action[0]
            obs, reward, over, _, _ = env.step(action[0])
        assert reward == 1
    cues = np.array([Cue().reset(seed=seed)[0] for seed in range(12)])
    for rows_reset in (np.arange(12) < 8, list(range(8))):
        for each, act in ((policy, policy.batch), (exported, exported)):
            unbroken, fresh = after_cues(each, act, cues, []), after_cues(each, act, cues, None)
            assert set(unbroken[:8]) == set(unbroken[8:]) == {0, 1} and len(set(fresh)) == 1
            assert after_cues(each, act, cues, rows_reset) == fresh[:8] + unbroken[8:]
    with pytest.raises(InputError, match=r"reset\(rows="):
        policy.reset([0])
    assert main(["collect", str(run), "--trust", "--steps=200", f"--out={tmp_path / 'data'}"]) == 0
    data = load_dataset(DatasetConfig(str(tmp_path / "data")), None).train
    assert data.reward[data.terminated].all()


@pytest.mark.slow
@pytest.mark.parametrize("way", [(), ("compile=true", "n_seeds=2")], ids=["eager", "compiled-packed"])
def test_an_update_sees_the_memory_that_acted_and_a_resume_is_exact(way, tmp_path):
    given = (*PPO, *way, "network.memory=lstm", "agent.sequence_length=4", "env.max_episode_steps=7")
    given += ("env.normalize_obs=true", "trainer.max_opts=4", "trainer.eval_interval=2")
    cut, whole = interrupted_and_resumed(
        tmp_path, [("env step", 13), ("update", 8), ("env step", 61)], *given
    )
    assert cut == whole
    if not way:
        first = "agent.n_updates_per_opt=1", "trainer.record_agent_info_interval=1", "optimizer.lr=0.1"
        train(tmp_path / "first", *given, *first)
        assert rows(tmp_path / "first", "approx_kl/max")[-1]["approx_kl/max"] < 1e-7


def test_memory_behind_convolutions_of_one_network_alone_is_refused(tmp_path):
    given = (
        "env.id=MinAtar/Breakout-v1",
        "network=cnn",
        "network.memory=gru",
        "+agent.value_config.kind=mlp",
    )
    with pytest.raises(InputError, match="both must be network=cnn"):
        train(tmp_path, *PPO, *given)


def test_what_memory_cannot_go_with_is_refused_with_a_way_out(tmp_path):
    with pytest.raises(InputError, match=r"network\.memory=gru is for agent=ppo"):
        train(tmp_path / "iqn", "agent=iqn", "network.memory=gru")
    with pytest.raises(InputError, match=r"sequences of 16 steps.*agent\.sequence_length=8"):
        train(tmp_path / "long", *PPO, "network.memory=gru")
    assert (
        train(
            tmp_path / "run", *PPO, "network.memory=gru", "agent.sequence_length=8", "trainer.max_opts=1"
        ).status
        == "finished"
    )
