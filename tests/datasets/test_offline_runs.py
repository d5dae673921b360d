"""Datasets from the user's side: whole runs, at a tiny size."""

import json

import gymnasium as gym
import numpy as np
import pytest

import border_hydra
from border_hydra.errors import InputError
from border_hydra.jobs.train import resume_run
from border_hydra.runs.folder import RunFolder
from tests.datasets.samples import episodes, load, table, write_minari, write_table

TINY = ["logger=none", "compile=false", "device=cpu", "network.units=[8]", "agent.batch_size=8"]
SHORT = ["trainer.max_opts=6", "trainer.eval_interval=3", "evaluation.episodes=1"]
PENDULUM = ["env.id=Pendulum-v1", "env.max_episode_steps=5"]


def train(folder, source, *overrides):
    result = border_hydra.train(
        [*TINY, *SHORT, f"hydra.run.dir={folder}", f"dataset.source={source}", *overrides]
    )
    assert result.status == "finished", result.error
    return result


def weights(run):
    return {path.name: path.read_bytes() for path in (run.run_dir / "last").iterdir()}


def curve(run, key):
    rows = map(json.loads, (run.run_dir / "metrics.jsonl").read_text().splitlines())
    return [row[key] for row in rows if key in row]


@pytest.fixture
def npz(tmp_path):
    return write_table(tmp_path / "d.npz", table())


def test_every_format_trains_the_same_weights(tmp_path, npz):
    sources = [
        npz,
        write_table(tmp_path / "d.h5", table()),
        write_minari(tmp_path / "d", data_format="arrow"),
    ]
    options = ["agent=iql", "dataset.normalize_obs=true", *PENDULUM]
    first, *others = (weights(train(tmp_path / f"run{i}", s, *options)) for i, s in enumerate(sources))
    assert others == [first, first]
    assert weights(train(tmp_path / "scaled", npz, *options, "dataset.reward_scale=-1")) != first


def test_the_datasets_environment_and_reference_scores_are_used(tmp_path):
    spec = gym.make("Pendulum-v1", max_episode_steps=5).spec
    folder = write_minari(tmp_path / "d", env_spec=spec, metadata={"ref_min_score": -80, "ref_max_score": 0})
    run = train(tmp_path / "run", folder, "agent=bc")
    returns = np.array(curve(run, "eval/return"))
    assert len(returns) == 2
    np.testing.assert_allclose(curve(run, "eval/normalized"), 100 * (returns + 80) / 80)
    assert border_hydra.make_env(run.run_dir).spec.max_episode_steps == 5


def test_the_users_env_settings_are_laid_over_the_datasets(tmp_path):
    recorded = {"id": "Pendulum-v1", "max_episode_steps": 5, "atari": {"n_stack": 2}}
    folder = write_minari(tmp_path / "d", metadata={"border_hydra_env": recorded})
    run = train(tmp_path / "run", folder, "agent=bc", "env.kwargs.g=3", "env.atari.noop_max=0")
    env = RunFolder(run.run_dir).read_config()["env"]
    assert (env["max_episode_steps"], env["kwargs"]) == (5, {"g": 3})
    assert (env["atari"]["n_stack"], env["atari"]["noop_max"]) == (2, 0)


def test_with_no_environment_bc_trains_and_reports_its_held_out_loss(tmp_path, npz, caplog):
    run = train(tmp_path / "run", npz, "agent=bc", "dataset.holdout=0.3", "dataset.normalize_obs=true")
    assert "cannot evaluate" in caplog.text
    assert (run.score, curve(run, "eval/return")) == (None, [])

    held = load(npz, holdout=0.3).held_out  # not normalised: the policy must do that itself
    policy = border_hydra.load_policy(run.run_dir, weights="last")
    half_width = (policy.spaces.action.high - policy.spaces.action.low) / 2
    error = np.mean(np.square(([policy(obs) for obs in held.obs] - held.action) / half_width))
    assert curve(run, "holdout/loss_policy")[-1] == pytest.approx(error, rel=1e-5)


def test_offline_then_online_starts_from_the_weights_and_statistics(tmp_path, npz):
    options = ["agent=awac", *PENDULUM]
    offline = train(tmp_path / "offline", npz, *options, "dataset.normalize_obs=true")
    frozen = [
        "dataset.online=true",
        f"init.run={offline.run_dir}",
        "optimizer.lr=0",
        "env.normalize_obs=false",
        "trainer.warmup_period=0",
    ]
    online = train(tmp_path / "online", npz, *options, *frozen, "seed=1")
    assert (offline.env_steps, online.env_steps) == (0, 6)
    assert weights(online)["actor.pt"] == weights(offline)["actor.pt"]
    assert online.score == offline.score


def test_resume_follows_a_moved_dataset_and_notices_a_changed_one(tmp_path, npz):
    run = train(tmp_path / "run", npz, "agent=bc", *PENDULUM)
    write_table(npz, table(episodes(seed=1)))
    with pytest.raises(InputError, match="dataset"):
        resume_run(run.run_dir, ["trainer.max_opts=9"])
    moved = write_table(tmp_path / "moved.hdf5", table())
    assert resume_run(run.run_dir, ["trainer.max_opts=9", f"dataset.source={moved}"]).opt_steps == 9
