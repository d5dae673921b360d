"""A policy from a log speaks the log's language, and takes only the actions that it holds."""

import importlib.util

import gymnasium as gym
import numpy as np
import pytest
import torch

import border_hydra
from border_hydra.commands.main import main
from border_hydra.errors import InputError
from tests.training import tiny

SHIFTS = ["early", "late", "night"]
LOGS = {"gaps": [0, 2, 3], "far apart": [-5, 20, 1000], "labels": ["None", "dose 5 mg", "überweisen"]}
NAMES = ["dataset.columns.observations=[shift,load]", "dataset.columns.actions=choice"]
QUICK = ["trainer.max_opts=80", "optimizer.lr=0.02", "agent.batch_size=64", "network.units=[16]"]


def write_log(path, best):
    """Each shift has its best action. Every reward is negative, so an untrained output looks best of all."""
    rng = np.random.default_rng(0)
    rows = [(s, rng.random(), a) for s, a in rng.integers(3, size=(300, 2))]
    lines = [f"{SHIFTS[s]},{load},{best[a]},{-5 - 3 * (a != s)},1\n" for s, load, a in rows]
    path.write_text("shift,load,choice,reward,terminal\n" + "".join(lines), encoding="utf-8")
    return f"dataset.source={path}"


@pytest.fixture(scope="module", params=LOGS)
def trained(request, tmp_path_factory):
    folder, best = tmp_path_factory.mktemp("log"), LOGS[request.param]
    tiny.train(folder / "run", "agent=dqn", write_log(folder / "log.csv", best), *NAMES, *QUICK)
    return folder / "run", best


def test_the_policy_answers_in_the_logs_own_actions(trained):
    run, best = trained
    policy = border_hydra.load_policy(run)
    assert [policy({"load": 0.5, "shift": shift, "other": 1}) for shift in SHIFTS] == best
    assert [policy([shift, 0.5]) for shift in SHIFTS] == best
    frame = pytest.importorskip("pandas").DataFrame({"shift": SHIFTS, "load": 0.5})
    assert policy.batch(frame).tolist() == best
    assert set(policy.batch([["late", 0.5]] * 300, deterministic=False).tolist()) == set(best)
    assert [policy.q_values(["late", 0.5], each) for each in best] == pytest.approx([-8, -5, -8], abs=1)
    with pytest.raises(InputError, match=r"'shift' is 'noon'.*early"):
        policy(["noon", 0.5])
    with pytest.raises(InputError, match="has no 'load'"):
        policy({"shift": "late"})


def test_the_numpy_export_does_too(trained, tmp_path):
    run, best = trained
    assert main(["export", str(run), "--format=numpy", f"--out={tmp_path}/out"]) == 0
    spec = importlib.util.spec_from_file_location("shipped", tmp_path / "out/policy.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert [module.Policy()({"shift": shift, "load": 0.5}) for shift in SHIFTS] == best
    assert module.Policy()([[shift, 0.5] for shift in SHIFTS]).tolist() == best
    with pytest.raises(ValueError, match="noon"):
        module.Policy()(["noon", 0.5])


@pytest.mark.slow
def test_the_onnx_export_does_too(trained, tmp_path):
    runtime, (run, best) = pytest.importorskip("onnxruntime"), trained
    assert main(["export", str(run), "--format=onnx", f"--out={tmp_path}/policy.onnx"]) == 0
    inputs = {"obs.shift": np.array(SHIFTS), "obs.load": np.float32([0.5] * 3)}
    assert runtime.InferenceSession(tmp_path / "policy.onnx").run(["action"], inputs)[0].tolist() == best


def pushing_left(path):
    """Of MountainCar's three actions, only the first. With γ = 1/2, it is worth −1 − 1/2 − … = −2."""
    obs = np.random.default_rng(0).uniform(-1, 1, (2, 200, 2))
    zeros = np.zeros(200, int)
    np.savez(path, obs=obs[0], next_obs=obs[1], actions=zeros, rewards=zeros - 1, terminals=zeros)
    return f"dataset.source={path}", "env.id=MountainCar-v0"


@pytest.mark.parametrize("masks", [True, False])
def test_targets_count_only_on_the_datas_actions(tmp_path, masks):
    given = ["agent.discount_factor=0.5", "agent.soft_update_interval=5", f"action_masks={masks}"]
    tiny.train(
        tmp_path / "run", "agent=dqn", *pushing_left(tmp_path / "d.npz"), *QUICK, *given, *tiny.UNSCALED
    )
    policy, obs = border_hydra.load_policy(tmp_path / "run", "last"), np.zeros(2)
    assert (policy.q_values(obs)[0] == pytest.approx(-2, abs=0.15)) == masks
    assert (policy(obs) == 0) == masks
    assert (policy.q_values(obs)[1:] == -np.inf).all() == masks


@pytest.mark.parametrize("agent", ["dqn", "iqn", "sac", "cql", "bc"])
def test_no_agent_takes_another_action_whatever_its_weights(tmp_path, agent):
    tiny.train(tmp_path / "run", f"agent={agent}", *pushing_left(tmp_path / "d.npz"), "trainer.max_opts=1")
    policy = border_hydra.load_policy(tmp_path / "run")
    for parameter in policy.agent.parameters():
        parameter.data = torch.randn(parameter.shape, generator=torch.Generator().manual_seed(0))
    obs = 30 * np.random.default_rng(0).standard_normal((200, 2))
    assert policy.agent.act(torch.tensor(obs).float()).any()
    assert not policy.batch(obs).any() and not policy.batch(obs, deterministic=False).any()
    assert policy(obs[0], mask=[0, 0, 1]) == 2  # what is valid comes first


def test_evaluations_random_actions_are_the_datas_too(tmp_path):
    wrapper = f"env.wrappers=[{{_target_:{__name__}.PaysTheAction}}]"
    given = [*pushing_left(tmp_path / "d.npz"), wrapper, "evaluation.epsilon=0.9", "trainer.max_opts=1"]
    assert tiny.train(tmp_path / "kept", "agent=dqn", *given).score == 0
    assert tiny.train(tmp_path / "free", "agent=dqn", *given, "action_masks=false").score > 0


class PaysTheAction(gym.Wrapper):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, float(action), *rest


def test_going_online_frees_the_other_actions(tmp_path):
    given = ["agent=dqn", *pushing_left(tmp_path / "d.npz"), "trainer.max_opts=1"]
    tiny.train(tmp_path / "offline", *given)
    tiny.train(tmp_path / "online", *given, f"init.run={tmp_path}/offline", "dataset.online=true")
    policy = border_hydra.load_policy(tmp_path / "online")
    assert set(policy.batch(np.zeros((100, 2)), deterministic=False).tolist()) == {0, 1, 2}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["compile=false", "compile=true"])
def test_a_pack_on_a_log_resumes_exactly(tmp_path, way):
    given = ["agent=dqn", write_log(tmp_path / "log.csv", LOGS["gaps"]), *NAMES, "n_seeds=2", way]
    given += ["dataset.holdout=0.2"]
    for name, budget in (("whole", 12), ("cut", 5)):
        tiny.train(tmp_path / name, *given, f"trainer.max_opts={budget}")
    border_hydra.resume(tmp_path / "cut", ["trainer.max_opts=12"])
    assert tiny.weights(tmp_path / "cut/seed-1") == tiny.weights(tmp_path / "whole/seed-1")
