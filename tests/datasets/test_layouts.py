"""Arrays as other libraries lay them out."""

import os
from pathlib import Path

import numpy as np
import pytest

from border_hydra.config.run import EnvConfig
from border_hydra.errors import InputError
from tests.datasets.samples import assert_holds, episodes, load, table, without, write_table

LENGTHS = (4, 3, 5)
LIMIT = EnvConfig(max_episode_steps=5)


@pytest.fixture(params=["d.hdf5", "d.npz"])
def path(request, tmp_path):
    return tmp_path / request.param


def padded(played):
    def stacked(name):
        rows = max(len(episode[name]) for episode in played)
        return np.stack([np.pad(e[name], [(0, rows - len(e[name])), (0, 0)][: e[name].ndim]) for e in played])

    return {name: stacked(name) for name in played[0]}


@pytest.mark.parametrize(
    "lengths", [{"episode_lengths": LENGTHS}, {"mask": np.arange(5) < np.c_[list(LENGTHS)]}, {}]
)
def test_episode_major_arrays_lose_their_padding(path, caplog, lengths):
    assert_holds(load(write_table(path, padded(episodes()) | lengths)).train, table())
    assert ("taken for padding" in caplog.text) == (not lengths)


def test_episode_major_arrays_with_no_flags_need_to_be_told_how_they_end(path):
    played = episodes((4, 4, 4), terminal=())
    write_table(path, without(padded(played), "terminations", "truncations"))
    assert_holds(load(path, episode_ends="timeout").train, table(played))
    with pytest.raises(InputError, match="episode_ends=timeout"):
        load(path)


@pytest.mark.parametrize("above", ["", "data/"])
def test_a_group_for_each_episode(path, above):
    named = dict(zip((2, 9, 10), episodes(), strict=True))
    columns = {f"{above}demo_{n}/{name}": values for n, own in named.items() for name, values in own.items()}
    assert_holds(load(write_table(path, columns)).train, table())
    columns[f"{above}demo_9/rewards"][1] = np.nan
    with pytest.raises(InputError, match="demo_9: column 'rewards', row 1 is empty or nan"):
        load(write_table(path, columns))
    with pytest.raises(InputError, match="demo_10: column 'actions' is missing"):
        load(write_table(path, without(columns, f"{above}demo_10/actions")))


def test_the_imitation_librarys_split_points(tmp_path):
    played = episodes((5, 3, 5))
    columns = {
        short: np.concatenate([episode[name] for episode in played])
        for short, name in (("obs", "observations"), ("acts", "actions"), ("rews", "rewards"))
    }
    columns |= {"indices": [5, 8], "terminal": [True] * 3, "infos": np.array([{}] * 13)}
    assert_holds(load(write_table(tmp_path / "d.npz", columns), env=LIMIT).train, table(played))


def test_stable_baselines_episode_starts(tmp_path, caplog):
    whole = table(episodes((5, 3, 5)))
    columns = {name: whole[name] for name in ("observations", "actions", "rewards")}
    columns["episode_starts"] = np.isin(np.arange(13), (0, 5, 8))
    caplog.set_level("INFO", "border_hydra")
    data = load(write_table(tmp_path / "d.npz", columns), env=LIMIT).train
    np.testing.assert_array_equal(data.obs, np.delete(whole["observations"], (4, 12), axis=0))
    assert np.flatnonzero(data.terminated).tolist() == [6]
    assert np.flatnonzero(data.truncated).tolist() == [3, 6, 10]
    assert "2 episodes timed out and 1 terminated" in caplog.text


def test_arrays_that_flag_their_ends_are_read_in_their_order(path, caplog):
    assert_holds(load(write_table(path, table() | {"episode": np.arange(12) % 2})).train, table())
    assert "dataset.columns.episode=episode" in caplog.text


@pytest.mark.skipif(not os.environ.get("PUBLISHED_DATASETS"), reason="needs other libraries' own files")
@pytest.mark.parametrize("known_limit", [False, True])
@pytest.mark.parametrize(
    ("name", "limit", "count", "steps", "mean_return"),
    [
        ("imitation/pendulum_rollouts.npz", 200, 56, 11_200, -189),
        ("stable-baselines/expert_pendulum.npz", 200, 100, 20_000, -150),
        ("stable-baselines/expert_cartpole.npz", 500, 100, 49_527, 495),
    ],
)
def test_files_as_their_authors_saved_them(name, limit, count, steps, mean_return, known_limit):
    """PUBLISHED_DATASETS is a folder with these files of HumanCompatibleAI/imitation and stable-baselines."""
    env = EnvConfig(max_episode_steps=limit if known_limit else None)
    told = "timeout" if "pendulum" in name and not known_limit else None
    data = load(Path(os.environ["PUBLISHED_DATASETS"], name), spaces=None, env=env, episode_ends=told).train
    assert data.truncated.sum() == count
    assert data.terminated.any() == ("cartpole" in name)
    assert len(data) == steps - (0 if "imitation" in name else count - data.terminated.sum())
    assert data.reward.sum() / count == pytest.approx(mean_return, abs=1.5)


def test_arrays_that_may_be_time_major_are_pointed_out(tmp_path, caplog):
    zeros = np.zeros((50, 4))
    np.savez(tmp_path / "d.npz", obs=np.ones((50, 4, 2)), actions=zeros, rewards=zeros, terminals=zeros)
    load(tmp_path / "d.npz", spaces=None, episode_ends="timeout")
    assert "is read as 50 episodes of 4 steps. If its first axis is time" in caplog.text
