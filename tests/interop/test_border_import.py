import json
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from border_hydra.agents.core.build import build_agent
from border_hydra.commands.main import main
from border_hydra.config.agents import AwacConfig
from border_hydra.config.compose.composer import apply_overrides, compose
from border_hydra.config.resolve import resolve
from border_hydra.config.run import BufferConfig, PerConfig, TrainerConfig
from border_hydra.envs.build import make_env
from border_hydra.interop.border_writer import border_text
from border_hydra.interop.border_yaml import load_config, save_config
from border_hydra.runs.folder import RunFolder
from border_hydra.runs.policy import load_policy
from tests.interop import runs
from tests.interop.border_model import BorderModel

FILES = Path(__file__).parent / "border"
PUBLISHED = Path(__file__).parents[3] / "shared/border-files"
PENDULUM = "env.id=Pendulum-v1"


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(FILES / "awac", tmp_path / "source")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


def run_import(source, out, *more):
    return main(["import", str(source), "--out", str(out), *more])


def config_of(run, *overrides):
    return resolve(apply_overrides(RunFolder(run).read_config(), overrides), training=False)


def write_weights(folder, seed, mlp2=False, n_obs=3):
    """The AWAC sample's weights as Border saves them, with the online critics in both critic files."""
    rng = np.random.default_rng(seed)

    def layer(name, n_in, n_out):
        shapes = {f"{name}.weight": (n_out, n_in), f"{name}.bias": (n_out,)}
        return {key: 0.4 * rng.standard_normal(shape, np.float32) for key, shape in shapes.items()}

    def mlp(prefix, *sizes):
        layers = (layer(f"{prefix}.mlp.ln{i}", *pair) for i, pair in enumerate(pairwise(sizes)))
        return {name: tensor for tensors in layers for name, tensor in tensors.items()}

    if mlp2:
        actor = mlp("actor", n_obs, 8, 6) | layer("actor.mean", 6, 1) | layer("actor.std", 6, 1)
    else:
        actor = mlp("actor", n_obs, 8, 6, 1) | {"actor.head2": np.zeros((1, 1), np.float32)}
    critics = (
        mlp("critic0", n_obs + 1, 10, 1) | mlp("critic1", n_obs + 1, 10, 1) | mlp("critic2", n_obs + 1, 10, 1)
    )
    folder.mkdir(exist_ok=True)
    for name, tensors in (("actor.pt", actor), ("critic.pt", critics), ("critic.tgt.pt", critics)):
        save_file(tensors, folder / name)


def test_the_run_is_the_same_experiment_in_the_shape_of_a_composed_one(source, out):
    assert run_import(source, out) == 0
    config = config_of(out)
    assert config.agent == load_config(AwacConfig, source / "agent.yaml")
    assert config.trainer == TrainerConfig(50, 4, 100, 25, None, 10, None, 5, warmup_actions="policy")
    assert (config.env.id, config.device) == (None, "cpu")
    raw, composed = RunFolder(out).read_config(), compose(["agent=awac"])
    assert raw.keys() == composed.keys()
    assert all(raw[key].keys() == composed[key].keys() for key in ("agent", "actor", "critic", "optimizer"))
    summary = RunFolder(out).read_summary()
    assert (summary["status"], summary["opt_steps"], summary["env_steps"]) == ("finished", 0, 0)
    assert summary["imported_from"] == str(source)


@pytest.mark.parametrize("kind", ["bc", "dqn", "iqn", "sac", "awac", "iql"])
def test_every_agent_is_told_from_its_keys(tmp_path, out, kind):
    agent = resolve(
        compose([f"agent={kind}", "optimizer.lr=0.007", "network.units=[9]"]), training=False
    ).agent
    save_config(agent, tmp_path / "agent.yaml")
    assert run_import(tmp_path, out) == 0
    imported = config_of(out).agent
    assert imported.kind == kind
    assert border_text(imported) == (border_text(agent)[0], [])


def test_an_override_reaches_every_part_that_agreed(source, out, tmp_path):
    run_import(source, out)
    agent = config_of(out, "optimizer.lr=0.5", "network.units=[3]", "network.activation=elu").agent
    actor, critic = agent.actor_config, agent.critic_config
    assert (actor.opt_config.kind, critic.opt_config.kind) == ("adam", "adamw")
    assert (actor.opt_config.lr, critic.opt_config.lr) == (0.5, 0.5)
    assert (actor.policy_config.activation, critic.q_config.activation) == ("elu", "elu")
    assert (actor.policy_config.units, critic.q_config.units) == ((3,), (10,))

    file = source / "agent.yaml"
    file.write_text(file.read_text().replace("lr: 0.0001", "lr: 0.003", 1))
    run_import(source, tmp_path / "two_rates")
    agent = config_of(tmp_path / "two_rates").agent
    assert (agent.actor_config.opt_config.lr, agent.critic_config.opt_config.lr) == (0.003, 0.0001)


def test_older_keys_are_mapped_and_unused_ones_listed(out, capsys):
    assert run_import(FILES / "dqn", out, "seed=3") == 0
    config = config_of(out)
    assert config.trainer == TrainerConfig(9000, 1, 700, None, None, 600, 300, 300, warmup_actions="policy")
    assert config.buffer == BufferConfig(2048, 7, per_config=PerConfig(alpha=0.7, normalize="batch"))
    assert (config.evaluation.episodes, config.device, config.seed, config.env.atari.n_stack) == (
        3,
        "cuda:1",
        3,
        3,
    )
    # What the file leaves out is Border's default, not the value that conf/ prefers.
    agent = config.agent
    assert (agent.double_dqn, agent.tau, agent.model_config.opt_config.max_grad_norm) == (False, 0.005, None)
    printed = capsys.readouterr().out
    assert (
        "trainer.yaml leaves these at their defaults: opt_interval, eval_interval, save_interval." in printed
    )
    unused = printed.partition("Not used:\n")[2].splitlines()[:-1]
    assert [line.rpartition("/")[2] for line in unused] == [
        "agent.yaml, line 18: phantom",
        "trainer.yaml, line 6: model_dir",
        "trainer.yaml, line 7: sync_interval",
    ]


def test_without_weights_it_needs_no_torch_and_no_emulator(out):
    script = (
        "import sys; from border_hydra.commands.main import main; status = main(sys.argv[1:]);"
        "assert not {'torch', 'ale_py', 'gymnasium'} & set(sys.modules); sys.exit(status)"
    )
    arguments = ["import", str(FILES / "dqn"), "--out", str(out), "env.id=ALE/Pong-v5"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    assert config_of(out).env.id == "ALE/Pong-v5"


@pytest.mark.parametrize("mlp2", [False, True])
def test_borders_weights_act_as_they_do_there(source, out, mlp2):
    for seed, name in enumerate(("best", "900", "10000")):
        write_weights(source / name, seed, mlp2)
    assert run_import(source, out, PENDULUM) == 0
    obs, action = np.split(np.random.default_rng(0).standard_normal((7, 4), np.float32), [3], axis=1)
    for ours, theirs in (("best", "best"), ("last", "10000")):
        policy, border = load_policy(out, ours), BorderModel(source, theirs)
        np.testing.assert_allclose([policy(x) for x in obs], border.action(obs), atol=1e-5)
        targets = policy.agent.critic.qvals_min_tgt(torch.tensor(obs), torch.tensor(action))
        np.testing.assert_allclose(targets, border.critics(obs, action).min(0), atol=1e-5)


def test_an_import_evaluates_and_reruns(source, out, tmp_path, capsys):
    write_weights(source / "7", 0)
    assert run_import(source, out, PENDULUM, "--weights", "7", "evaluation.episodes=1", "logger=none") == 0
    capsys.readouterr()
    assert main(["eval", str(out), "--json", "--seed=5"]) == 0
    env, border = gym.make("Pendulum-v1"), BorderModel(source, "7")
    obs, expected = env.reset(seed=5)[0], 0.0
    for _ in range(200):
        obs, reward, *_ = env.step(border.action(obs[None])[0])
        expected += reward
    assert json.loads(capsys.readouterr().out)["return_mean"] == pytest.approx(expected, abs=0.01)
    assert main(["rerun", str(out), "compile=false", f"hydra.run.dir={tmp_path / 'again'}"]) == 0
    summary = RunFolder(tmp_path / "again").read_summary()
    assert (summary["opt_steps"], summary["env_steps"]) == (50, 296)


class Goals(gym.Env):
    observation_space = gym.spaces.Dict(
        observation=gym.spaces.Box(-9, 9, (4,)),
        desired_goal=gym.spaces.Box(-9, 9, (2,)),
        achieved_goal=gym.spaces.Box(-9, 9, (1,)),
    )
    action_space = gym.spaces.Box(-2, 2, (1,))


@pytest.fixture
def goals(source, monkeypatch):
    monkeypatch.setitem(gym.registry, "Goals-v0", gym.envs.registration.EnvSpec("Goals-v0", Goals))
    file = source / "agent.yaml"
    file.write_text(file.read_text().replace("in_dim: 3", "in_dim: 7").replace("in_dim: 4", "in_dim: 8"))
    write_weights(source / "best", 0, n_obs=7)
    return "env.id=Goals-v0"


def assert_takes_keys_as(order, source, run):
    Goals.observation_space.seed(0)
    seen = [{key: x / 9 for key, x in Goals.observation_space.sample().items()} for _ in range(5)]
    theirs, ours = (
        np.array([np.hstack([obs[k] for k in keys]) for obs in seen]) for keys in (order, sorted(order))
    )
    border, action = BorderModel(source), np.ones((5, 1), np.float32)
    for weights in ("best", "last"):
        policy = load_policy(run, weights)
        np.testing.assert_allclose([policy(obs) for obs in seen], border.action(theirs), atol=1e-5)
        for values in (policy.agent.critic.qvals_min, policy.agent.critic.qvals_min_tgt):
            q = values(torch.tensor(ours), torch.tensor(action)).detach()
            np.testing.assert_allclose(q, border.critics(theirs, action).min(0), atol=1e-5)


def test_the_order_of_keys_must_be_stated(source, goals, tmp_path, capsys):
    assert run_import(source, tmp_path / "sorted", goals) == 2
    ours, fetchs = re.findall(r"\w+,\w+,\w+", capsys.readouterr().err)
    assert run_import(source, tmp_path / "sorted", goals, "--input-order", ours) == 0
    assert_takes_keys_as(["achieved_goal", "desired_goal", "observation"], source, tmp_path / "sorted")

    assert run_import(source, tmp_path / "fetch", goals, "--input-order", fetchs) == 0
    assert capsys.readouterr().err == ""
    assert_takes_keys_as(["observation", "desired_goal", "achieved_goal"], source, tmp_path / "fetch")

    rotated = ["desired_goal", "observation", "achieved_goal"]
    assert run_import(source, tmp_path / "rotated", goals, "--input-order", ",".join(rotated)) == 0
    assert_takes_keys_as(rotated, source, tmp_path / "rotated")

    assert run_import(source, tmp_path / "short", goals, "--input-order", "observation,goal") == 2
    assert "keys once: achieved_goal,desired_goal,observation" in capsys.readouterr().err


@pytest.mark.parametrize(("env_id", "sticky"), [("ALE/Pong-v5", True), ("PongNoFrameskip-v4", False)])
def test_the_note_on_atari_leads_to_borders_settings(tmp_path, capsys, env_id, sticky):
    pytest.importorskip("ale_py")

    def imported(name, *overrides):
        assert run_import(FILES / "dqn", tmp_path / name, f"env.id={env_id}", *overrides) == 0
        with make_env(config_of(tmp_path / name).env, training=True) as env:
            env.reset(seed=0)
            repeats = env.unwrapped.ale.getFloat("repeat_action_probability") > 0
            return repeats, "life_lost" in env.step(0)[4], capsys.readouterr().out

    *settings, printed = imported("ours")
    assert settings == [sticky, True]
    assert ("sticky actions" in printed) == sticky
    *settings, printed = imported("theirs", *printed.partition("settings are:")[2].splitlines()[0].split())
    assert settings == [False, False]
    assert "Border's Atari" not in printed


def rename(folder, old, new):
    (folder / old).rename(folder / new)


def to_tch(folder):
    for path in list(folder.glob("best/*.pt")):
        path.rename(f"{path}.tch")


def agent_text(text):
    return lambda folder: (folder / "agent.yaml").write_text(text)


@pytest.mark.parametrize(
    ("damage", "arguments", "message"),
    [
        (None, [], "Add env.id=ID, or --weights none"),
        (None, ["env.id=MountainCarContinuous-v0"], "in_dim is 3, but it must be 2"),
        (None, ["env.id=CartPole-v1"], "needs continuous actions"),
        (None, [PENDULUM, "--weights", "500"], "500 holds no .pt files"),
        (None, [PENDULUM, "agent=sac"], "the keys of awac"),
        (None, [PENDULUM, "trainer.max_opt=5"], "Did you mean trainer.max_opts"),
        (None, [PENDULUM, "--input-order", "a,b"], "but observations are Box"),
        (None, ["--weights", "none", "--input-order", "a,b"], "none are being imported"),
        (to_tch, [PENDULUM], "actor.pt.tch is from Border's tch back end"),
        (lambda folder: rename(folder, "best/critic.pt", "best/q.pt"), [PENDULUM], "critic.pt is missing"),
        (lambda folder: (folder / "best/actor.pt").write_text("cut"), [PENDULUM], "not a whole safetensors"),
        (lambda folder: rename(folder, "agent.yaml", "awac.yaml"), [], "has no agent.yaml"),
        (shutil.rmtree, [], "does not exist"),
        (agent_text("{}"), [], "Cannot tell which agent"),
        (agent_text("gamma: 0.9\nbatch_size: 2"), [], "(gamma, batch_size) do not single one out"),
        (agent_text("gamma: 0.9\nent_coef_mod: {Fix: 1}"), [], "line 2: unknown key ent_coef_mod"),
        (agent_text("inv_lambda: 1"), [], "q_config is not set"),
        (agent_text("double_dqn: true\ndevice: Gpu"), [], "line 2: device must be"),
        (agent_text("double_dqn: true\nsample_percents_act: Median"), [PENDULUM], "IQN weights"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_nothing(source, out, capsys, damage, arguments, message):
    write_weights(source / "best", 0)
    if damage:
        damage(source)
    assert run_import(source, out, *arguments) == 2
    assert message in capsys.readouterr().err
    assert set(out.parent.iterdir()) <= {source}


def test_weights_can_be_skipped_and_an_agent_named(source, out):
    write_weights(source / "best", 0)
    to_tch(source)
    (source / "agent.yaml").write_text("batch_size: 5")
    assert run_import(source, out, "--weights", "none", "agent=dqn") == 0
    assert (config_of(out).agent.kind, config_of(out).agent.batch_size) == ("dqn", 5)
    assert sorted(path.name for path in out.iterdir()) == ["config.yaml", "summary.json"]


def test_a_run_is_never_imported_over(source, out, capsys):
    assert run_import(source, out, "seed=1") == 0
    assert run_import(source, out, "seed=2") == 2
    assert "already exists" in capsys.readouterr().err
    assert config_of(out).seed == 1


@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="Border's own files are not part of this repository")
@pytest.mark.parametrize(
    ("name", "kind", "batch_size", "warmup"),
    [
        ("current/bc", "bc", 256, None),
        ("current/sac", "sac", 128, 1000),
        ("published/dqn_hero_ddqn_per", "dqn", 32, 2500),
        ("published/dqn_road_runner", "dqn", 32, 2500),
        ("published/iqn_seaquest", "iqn", 32, 2500),
        ("published/dqn_pong_empty", None, None, None),
    ],
)
def test_borders_own_files(out, capsys, name, kind, batch_size, warmup):
    status = run_import(PUBLISHED / name, out)
    if kind is None:
        assert status == 2
        assert "Cannot tell which agent" in capsys.readouterr().err
        return
    config = config_of(out)
    assert (config.agent.kind, config.agent.batch_size) == (kind, batch_size)
    assert warmup in (None, config.trainer.warmup_period)
    spaces = runs.FRAMES if name.startswith("published") else runs.PENDULUM
    obs = torch.tensor(np.array(runs.observations(spaces, 2)))
    assert len(build_agent(config, spaces, 0).act(obs)) == 2
