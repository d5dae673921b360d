"""What the engine promises an agent that declares its data."""

import runpy

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import border_hydra
from border_hydra.agents import Acted, DataSpec, Derived, Field, Loss, Next
from border_hydra.buffers.replay import make_replay
from border_hydra.buffers.rollout import Rollout
from border_hydra.commands.main import main
from border_hydra.config.agents import SacConfig
from border_hydra.config.run import BufferConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from tests.agents import declared
from tests.engine.toy import bound, random_batch, run
from tests.envs.transitions import Transition, block, random_blocks
from tests.training.kills import kill_and_compare
from tests.training.tiny import interrupted_and_resumed, rows, summary, train, write_dataset

SPACES = Spaces(declared.Countdown.observation_space, declared.Countdown.action_space)
SHORT = ("trainer.max_opts=14", "trainer.eval_interval=5", "trainer.record_agent_info_interval=1")
WAYS = {"eager": (), "packed": ("n_seeds=2",), "compiled-packed": ("n_seeds=2", "compile=true")}
WAYS["compiled-by-inductor"] = WAYS["compiled-packed"]
every_agent = pytest.mark.parametrize("name", declared.AGENTS)


def overrides_for(way, monkeypatch):
    if "inductor" in way:
        monkeypatch.setattr("border_hydra.engine.program.candidates", lambda setting: ["inductor"])
    return WAYS[way]


def assert_got_its_data(folder):
    for file in folder.rglob("metrics.jsonl"):
        records = rows(file.parent, "error/max")
        assert max(row["error/max"] for row in records) < 1e-5 < 0.1 < max(row["seen/max"] for row in records)


@pytest.mark.slow
@every_agent
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.usefixtures("stacking", "graphs")
def test_it_gets_its_data_and_resumes_exactly(name, way, tmp_path, caplog, monkeypatch):
    # Update 8 is within an opt of the rollout's agent, and leaves another copy's transition pending.
    cut, whole = interrupted_and_resumed(
        tmp_path, [("update", 8)], *declared.overrides(name), *SHORT, *overrides_for(way, monkeypatch)
    )
    assert cut == whole
    assert_got_its_data(tmp_path)
    assert "eagerly" not in caplog.text and (", compiled" in caplog.text) == ("compiled" in way)
    assert ("with Inductor" in caplog.text) == ("inductor" in way)


@pytest.mark.parametrize("name", [pytest.param(n, marks=pytest.mark.slow) for n in declared.AGENTS])
def test_really_compiled_and_killed(name, tmp_path):
    given = (*declared.overrides(name), *WAYS["compiled-packed"])
    assert kill_and_compare(tmp_path, given, kills=2, seed=0).total() >= 1
    assert summary(tmp_path / "run/seed-0")["compiled"]
    assert_got_its_data(tmp_path)


@pytest.mark.slow
@every_agent
def test_killed(name, tmp_path):
    assert kill_and_compare(tmp_path, declared.overrides(name), kills=1, seed=0, opts=80).total() == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["renewing", "noisy"])
@pytest.mark.usefixtures("stacking", "graphs")
def test_every_way_agrees(name, tmp_path, monkeypatch):
    found = []
    for way in WAYS:
        given = overrides_for(way, monkeypatch)
        train(tmp_path / way, *declared.overrides(name), *SHORT, *given)
        policy = border_hydra.load_policy(tmp_path / way / ("seed-0" if given else ""), "last", trust=True)
        found.append(policy.agent.state_dict())
    for other in found[1:]:
        torch.testing.assert_close(other, found[0], rtol=1e-4, atol=1e-5)


def test_a_layers_statistics_are_batch_norms():
    agent, reference = declared.Renewing(SacConfig(batch_size=6), SPACES), nn.BatchNorm1d(3, affine=False)
    run(bound([agent]), range(1, 8))
    for update in range(1, 8):
        reference(torch.tensor(random_batch(agent, np.random.default_rng([0, update]))["obs"]))
    probe = torch.linspace(-1, 1, 6).view(2, 3)
    torch.testing.assert_close(agent.norm(probe), reference.eval()(probe))
    assert (agent.fibonacci, agent.following) == (3, 1)  # of 13 and 21


@pytest.mark.slow
def test_state_is_reset_with_each_episode_wherever_the_policy_plays(tmp_path):
    result = train(tmp_path / "run", *declared.overrides("remembering"), *SHORT, "evaluation.episodes=20")
    evaluation = rows(result.run_dir, "eval/return")[-1]
    assert evaluation["eval/return"] == evaluation["eval/length"] > 2
    own = [
        row
        for row in rows(result.run_dir, "episode/return")
        if row["env_steps"] - 2 * row["episode/length"] > 11
    ]
    assert own and all(row["episode/return"] == row["episode/length"] for row in own)

    for kind, out in (("numpy", "shipped"), ("onnx", "policy.onnx")):
        assert (
            main(["export", str(result.run_dir), "--trust", "--format", kind, "--out", str(tmp_path / out)])
            == 0
        )
    shipped = runpy.run_path(str(tmp_path / "shipped/policy.py"))["Policy"](tmp_path / "shipped/policy.npz")
    obs, loaded = np.zeros(3, np.float32), border_hydra.load_policy(result.run_dir, trust=True)
    for policy in (loaded, shipped):
        assert [policy(obs)[0] for _ in range(3)] == [0, 1, 2]
        policy.reset()
        assert policy(obs)[0] == 0
    with pytest.raises(InputError, match=r"policy\.reset\(\)"):
        loaded.batch([obs, obs])
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    given = {"obs": np.stack([obs, obs]), "state.count": np.float32([[4], [7]])}
    assert np.array(session.run(["action", "next_state.count"], given)).tolist() == [[[4], [7]], [[5], [8]]]


def random_steps(rng, count, n_envs):
    """Each is numbered in its observation, action and extra."""
    ends = rng.integers(8, size=count)
    for n, end in enumerate(ends):
        obs = np.float32([n, 0, 0])
        yield Transition(n % n_envs, obs, obs[:1], 1.0, obs, end == 0, end == 1, None, {"mark": np.int64(-n)})


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("source", ["replay", "rollout"])
def test_next_fields_agree_with_a_search(source, seed):
    rng = np.random.default_rng(seed)
    n_envs, n_step = int(rng.choice([1, 2, 4])), int(rng.integers(1, 4)) if source == "replay" else 1
    spec = DataSpec(source, {"mark": Field(dtype="int64")}, derived={"a": Next("action"), "m": Next("mark")})
    if source == "replay":
        store = make_replay(
            BufferConfig(16, n_step=n_step), SPACES, rng=rng, gamma=1, n_envs=n_envs, spec=spec
        )
    else:
        store = Rollout(spec, SPACES, 16, n_envs, rng, None)
    steps = list(random_steps(rng, 48, n_envs))
    for part in random_blocks(steps, rng):
        store.add(block(*part))

    def after(n):
        return None if steps[n].terminated or steps[n].truncated or n + n_envs >= len(steps) else n + n_envs

    out, drawn = {name: field.zeros(8) for name, field in spec.fields(SPACES).items()}, []
    for _ in range(4):
        store.sample_into(out, 0)
        for row, first in enumerate(out["obs"][:, 0].astype(int)):
            last = first
            for _ in range(n_step - 1):
                last = after(last) or last
            following = after(last) or last
            found = [out[name][row].item() for name in ("mark", "has_next", "a", "m")]
            assert found == [-first, following != last, following, -following]
            drawn.append(first)
    if source == "rollout":  # twice through every row, in two orders
        assert sorted(drawn[:16]) == sorted(drawn[16:]) == list(range(32, 48)) and drawn[:16] != drawn[16:]


def test_next_actions_come_from_a_dataset_and_its_held_out_part(tmp_path):
    env, columns = (
        gym.make("Countdown-v0"),
        {name: [] for name in ("obs", "next_obs", "terminals", "timeouts")},
    )
    for seed in range(20):
        obs, over = env.reset(seed=seed)[0], False
        while not over:
            next_obs, _, terminated, truncated, _ = env.step(obs[2:])
            for column, value in zip(columns.values(), (obs, next_obs, terminated, truncated), strict=True):
                column.append(value)
            obs, over = next_obs, terminated or truncated
    actions = np.array(columns["obs"])[:, 2:]
    np.savez(tmp_path / "data.npz", **columns, actions=actions, rewards=actions[:, 0])
    data = (f"dataset.source={tmp_path / 'data.npz'}", "dataset.holdout=0.3", "dataset.normalize_obs=false")
    train(tmp_path / "run", *declared.overrides("following"), *SHORT, *data)
    assert_got_its_data(tmp_path)
    held_out = rows(tmp_path / "run", "holdout/error")[-1]
    assert held_out["holdout/error"] == 0 < held_out["holdout/seen"]


@pytest.mark.parametrize(
    ("name", "given", "advice"),
    [
        ("storing", "trainer.warmup_actions=random", "trainer.warmup_actions=policy"),
        ("storing", "dataset.source={data}", "dataset.source=null"),
        ("onpolicy", "buffer.n_step=2", "buffer.n_step=1"),
        ("onpolicy", "trainer.opt_interval=12", "agent.batch_size=8 does not divide"),
    ],
)
def test_a_config_that_does_not_suit_the_declaration_is_refused(name, given, advice, tmp_path):
    given = given.format(data=write_dataset(tmp_path / "data.npz", 0))
    with pytest.raises(InputError, match=advice):
        train(tmp_path / "run", *declared.overrides(name), given)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("method", "value", "message"),
    [
        ("data_spec", DataSpec(stored={"reward": Field()}), "cannot call a field 'reward'"),
        ("data_spec", DataSpec(derived={"x": Next("obs")}), "the next 'obs', which no step keeps"),
        ("data_spec", DataSpec(derived={"x": Derived(len)}), "source='rollout'"),
        ("explore", Acted(torch.zeros(2, 1)), "explore returned extras of shapes {}"),
        ("loss", Loss(torch.zeros(()), buffers={"mean": torch.zeros(())}), "no persistent buffer"),
    ],
)
def test_a_wrong_declaration_is_named(method, value, message, tmp_path, monkeypatch):
    monkeypatch.setattr(declared.Storing, method, lambda *_: value)
    try:
        error = train(tmp_path, *declared.overrides("storing")).error
    except InputError as refusal:
        error = str(refusal)
    assert message in error
