import importlib.util
import runpy
import subprocess
import sys
from contextlib import closing

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import border_hydra
from border_hydra.commands.main import main
from border_hydra.config.run import EnvConfig
from border_hydra.envs.build import make_env
from border_hydra.envs.spaces import Spaces
from border_hydra.runs.policy import load_policy
from tests.agents.scaled import normalised
from tests.interop.runs import CARTPOLE, FRAMES, PENDULUM, make_run, observations
from tests.training import tiny
from tests.training.tiny import train

OWN = "tests.interop.own_code"
VECTOR = Box(-3, 3, (5,))
UNEVEN = Box(np.float32([-0.1, 0, -np.inf]), np.float32([0.3, 4, np.inf]))
NESTED = Dict(
    {
        "z": Box(-3, 3, (2, 2), np.float64),
        "a": Tuple([Discrete(3, start=-1), MultiDiscrete([2, 3], start=[4, 0])]),
        "m": MultiBinary(2),
    }
)
TANH = {"action_limit": {"kind": "tanh"}}

# Between them: every agent, activation, kind of observation and kind of action.
CASES = {
    "dqn": (Spaces(NESTED, Discrete(5, start=-2)), "dqn", {}),
    "iqn": (Spaces(VECTOR, Discrete(6)), "iqn", {"network": {"activation": "tanh"}}),
    "sac": (normalised(Spaces(NESTED, UNEVEN)), "sac", {"actor": TANH, "network": {"activation": "gelu"}}),
    "awac": (
        Spaces(Discrete(9, start=3), Box(-0.1, 0.1, (2, 2), np.float64)),
        "awac",
        {"actor": {"kind": "mlp3"}, "network": {"activation": "elu", "layer_norm": True}},
    ),
    "iql": (normalised(PENDULUM), "iql", {"actor": TANH, "network": {"activation": "silu"}}),
    "bc": (Spaces(Box(-3, 3, ()), Box(0, 1, (2,))), "bc", {"network": {"activation_out": "sigmoid"}}),
    "ppo": (Spaces(VECTOR, MultiDiscrete([[3, 2], [4, 2]], start=[[0, 1], [-2, 0]])), "ppo", {}),
    "combined": (Spaces(VECTOR, MultiBinary(3)).replace(combined=True), "dqn", {}),
    "pixels": (
        Spaces(Box(0, 255, (2, 40, 44, 3), np.uint8), Box(-1, 1, (3,))),
        "bc",
        {"network": {"kind": "atari_cnn"}},
    ),
    "own_agent": (
        Spaces(Box(-30, 30, (5,)), Box(-4, 4, (2,), np.int32)),
        {"_target_": f"{OWN}.Deterministic"},
        {},
    ),
}
MORE_CASES = {
    "atari_dqn": (FRAMES, "dqn", {"network": {"kind": "atari_cnn"}}),
    "atari_iqn": (
        Spaces(FRAMES.observation, Discrete(60)),
        "iqn",
        {"network": {"kind": "atari_cnn", "skip_linear": True}},
    ),
    "grey": (
        Spaces(Box(0, 255, (40, 40), np.uint8), Box(-1, 1, (2,))),
        "bc",
        {"network": {"kind": "atari_cnn"}},
    ),
    "pqn": (
        Spaces(Box(0, 255, (2, 40, 40), np.uint8), Discrete(9)),
        "pqn",
        {"network": {"kind": "cnn", "conv_norm": True, "convolutions": [[8, 8, 4]]}},
    ),
    "discrete_bc": (Spaces(VECTOR, Discrete(6, start=1)), "bc", {}),
}


def export(run, format, out, *options):
    if format == "onnx":
        pytest.importorskip("onnxscript")
    return main(["export", str(run), "--format", format, "--out", str(out), *options])


def stacked(samples):
    if isinstance(samples[0], dict):
        return {key: stacked([sample[key] for sample in samples]) for key in samples[0]}
    if isinstance(samples[0], tuple):
        return tuple(map(stacked, zip(*samples, strict=True)))
    return np.array(samples)


def numpy_policy(module_path):
    spec = importlib.util.spec_from_file_location("exported", module_path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Policy()


def onnx_policy(path):
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    dtypes = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(uint8)": np.uint8}

    def act(obs):
        feed = {}
        for part in session.get_inputs():
            assert part.shape[0] == "batch"
            entry = obs
            for key in part.name.split(".")[1:]:
                entry = entry[int(key) if isinstance(entry, tuple) else key]
            feed[part.name] = entry.astype(dtypes[part.type])
        return session.run(["action"], feed)[0]

    return act


def assert_agrees(exported, run, weights="best"):
    policy = load_policy(run, weights, trust=True)
    samples = observations(policy.spaces, 7)
    expected = np.array([policy(obs) for obs in samples])
    assert len(np.unique(expected, axis=0)) > 1, "a constant policy would show little"
    for size in (1, 7):
        actions = exported(stacked(samples[:size]))
        assert actions.shape == expected[:size].shape
        assert actions.dtype.kind == expected.dtype.kind
        np.testing.assert_allclose(actions, expected[:size], rtol=0, atol=1e-5)
        assert all(policy.spaces.action.contains(a.astype(policy.spaces.action.dtype)) for a in actions)


@pytest.mark.parametrize(
    ("case", "format"),
    [
        pytest.param(case, format, marks=() if case in quick else pytest.mark.slow)
        for format, quick in (("numpy", CASES), ("onnx", ["sac"]))
        for case in CASES | MORE_CASES
    ],
)
def test_an_export_acts_as_load_policy_does(tmp_path, case, format):
    spaces, agent, sections = (CASES | MORE_CASES)[case]
    run = make_run(tmp_path / "run", spaces, agent, **sections)
    assert export(run, format, tmp_path / "out", "--trust") == 0
    exported = (
        numpy_policy(tmp_path / "out/policy.py") if format == "numpy" else onnx_policy(tmp_path / "out")
    )
    assert_agrees(exported, run)


@pytest.mark.parametrize("format", ["numpy", "onnx"])
def test_a_policy_trained_with_hindsight_takes_its_goal_as_an_input(tmp_path, format):
    run, out = tmp_path / "run", tmp_path / "out"
    task = ("env.id=FetchReach-v4", "env.max_episode_steps=5", "env.normalize_obs=true")
    train(run, "agent=sac", "buffer=her", *task, "trainer.max_opts=5")
    assert export(run, format, out) == 0
    exported = numpy_policy(out / "policy.py") if format == "numpy" else onnx_policy(out)
    with closing(make_env(EnvConfig("FetchReach-v4"))) as env:
        starts = [env.reset(seed=seed)[0] for seed in range(3)]  # which differ in their goal alone
    actions = exported(stacked(starts))
    np.testing.assert_allclose(actions, load_policy(run).batch(starts), rtol=0, atol=1e-5)
    assert np.abs(np.diff(actions, axis=0)).max(axis=1).min() > 1e-3


def test_the_numpy_policy_needs_numpy_alone(tmp_path):
    run = make_run(tmp_path / "run", normalised(PENDULUM), "sac")
    assert export(run, "numpy", tmp_path / "shipped/pendulum.npz", "--weights", "last") == 0
    assert sorted(path.name for path in (tmp_path / "shipped").iterdir()) == ["pendulum.npz", "pendulum.py"]
    script = (
        "import sys, numpy.random; before = set(sys.modules); import pendulum;"
        "print(float(pendulum.Policy()([0.5, -0.5, 3.0])[0]));"
        "print(*sorted({name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names))"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path / "shipped", capture_output=True, text=True, check=True
    )
    action, imported = result.stdout.splitlines()
    assert float(action) == pytest.approx(load_policy(run, "last")([0.5, -0.5, 3.0])[0], abs=1e-5)
    assert imported == "pendulum"

    with np.load(tmp_path / "shipped/pendulum.npz", allow_pickle=False) as file:
        assert not [name for name in file if "critic" in name]
    with pytest.raises(ValueError, match=r"obs has shape \(4,\), not \(3,\)"):
        numpy_policy(tmp_path / "shipped/pendulum.py")(np.zeros(4))


def test_a_network_that_numpy_cannot_express_still_exports_to_onnx(tmp_path, capsys):
    run = make_run(tmp_path / "run", PENDULUM, "bc", network={"_target_": f"{OWN}.Cumulative"})
    assert export(run, "onnx", tmp_path / "policy.onnx") == 2
    assert "--trust" in capsys.readouterr().err
    assert export(run, "numpy", tmp_path / "out", "--trust") == 2
    assert "cumsum. Use --format onnx" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["run"]

    assert export(run, "onnx", tmp_path / "policy.onnx", "--trust") == 0
    assert_agrees(onnx_policy(tmp_path / "policy.onnx"), run)
    assert b"own_code.py" not in (tmp_path / "policy.onnx").read_bytes()


@pytest.mark.parametrize(("network", "message"), [("Branching", "cannot be traced"), ("Scaled", "'alpha'")])
def test_a_network_that_would_export_wrongly_is_refused(tmp_path, capsys, network, message):
    run = make_run(tmp_path / "run", PENDULUM, "bc", network={"_target_": f"{OWN}.{network}"})
    assert export(run, "numpy", tmp_path / "out", "--trust") == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.startswith("border-hydra: ")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(
    ("format", "out", "taken"),
    [
        ("onnx", "p.onnx", "p.onnx"),
        ("numpy", "p.npz", "p.py"),
        ("numpy", "p", "p/notes"),
        ("border", "p", "p/notes"),
    ],
)
def test_an_export_replaces_nothing(tmp_path, capsys, format, out, taken):
    run = make_run(tmp_path / "run", CARTPOLE, "dqn")
    (tmp_path / taken).parent.mkdir(exist_ok=True)
    (tmp_path / taken).write_text("mine")
    before = set(tmp_path.rglob("*"))
    assert export(run, format, tmp_path / out) == 2
    assert "already exists" in capsys.readouterr().err
    assert set(tmp_path.rglob("*")) == before
    assert (tmp_path / taken).read_text() == "mine"


@pytest.mark.slow
def test_a_last_normalize_observation_is_inside_and_a_nan_gets_no_action(tmp_path):
    wrappers = "env.wrappers=[{_target_:gymnasium.wrappers.NormalizeObservation}]"
    result = tiny.train(
        tmp_path / "run", *tiny.SAC, wrappers, "env.normalize_obs=false", "trainer.max_opts=20"
    )
    for format, out in (("numpy", "out"), ("onnx", "policy.onnx")):
        assert (
            main(
                [
                    "export",
                    str(result.run_dir),
                    f"--format={format}",
                    f"--out={tmp_path / out}",
                    "--weights=last",
                ]
            )
            == 0
        )
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    in_numpy = runpy.run_path(str(tmp_path / "out/policy.py"))["Policy"]()
    loaded = border_hydra.load_policy(result.run_dir, "last")
    plain = gym.make("Pendulum-v1", max_episode_steps=25)
    for policy, env in [
        (loaded, plain),
        (loaded, border_hydra.make_env(result.run_dir, weights="last")),
        (in_numpy, plain),
        (lambda obs: session.run(None, {"obs": obs[None]})[0][0], plain),
    ]:
        obs, total = env.reset(seed=1_000_000)[0], 0
        for _ in range(25):
            obs, reward, *_ = env.step(policy(obs))
            total += reward
        assert total == pytest.approx(result.score, rel=1e-5)
    rows = np.float32([[1, 0, 0], [1, np.nan, 0], [np.inf, 0, 0]])
    assert np.isnan(session.run(None, {"obs": rows})[0]).ravel().tolist() == [False, True, True]
    for policy in (in_numpy, loaded.batch):
        with pytest.raises(ValueError, match=r"(?i)nan"):
            policy(rows)
