import gymnasium as gym
import numpy as np
import pytest

from border_hydra.datasets import transitions
from border_hydra.datasets.load import describe_dataset
from border_hydra.errors import InputError
from tests.datasets.samples import assert_holds, config, episodes, load, table, write_minari, write_table

TEN = episodes(range(1, 11), terminal=(2, 5))


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(transitions, "BLOCK_BYTES", 40)
    return write_table(tmp_path / "ten.npz", table(TEN))


def test_sources_of_mixed_formats_join_in_order(tmp_path, path):
    sources = [
        write_table(tmp_path / "a.hdf5", table(TEN[:2])),
        write_minari(tmp_path / "b", TEN[2:5], data_format="arrow"),
        write_table(tmp_path / "c.npz", table(TEN[5:6])),
        write_minari(tmp_path / "d", TEN[6:]),
    ]
    joined = load(*sources, spaces=None)
    assert_holds(joined.train, table(TEN))
    assert joined.fingerprint == load(path).fingerprint


@pytest.mark.parametrize("name", list(table()))
def test_the_fingerprint_notices_one_changed_value(tmp_path, path, name):
    columns = table(TEN)
    columns[name][20 + 3] = 1
    assert load(write_table(tmp_path / "changed.npz", columns)).fingerprint != load(path).fingerprint


def test_rewards_are_scaled_then_shifted(path):
    data = load(path, reward_scale=10.0, reward_shift=-1.0).train
    np.testing.assert_allclose(data.reward, 10 * table(TEN)["rewards"] - 1, atol=1e-5)
    with pytest.raises(InputError, match=r"dataset\.reward_scale"):
        load(path, reward_scale=1e300)


def test_statistics_come_from_the_training_rows(path):
    dataset = load(path, holdout=0.3)
    obs, seen = dataset.train.obs[:], dataset.obs_moments
    assert seen.size == len(obs) < len(table(TEN)["rewards"])
    np.testing.assert_allclose(seen[1:], [obs.mean(0), obs.var(0), obs.min(0), obs.max(0)], atol=1e-6)


@pytest.mark.parametrize(("share", "count"), [(0.001, 1), (0.3, 3), (0.999, 9)])
def test_whole_episodes_are_held_out(path, share, count):
    dataset = load(path, holdout=share)
    held = [np.float32(episode["rewards"][0]) in dataset.held_out.reward for episode in TEN]
    assert sum(held) == count
    assert_holds(dataset.held_out, table([e for e, out in zip(TEN, held, strict=True) if out]))
    assert_holds(dataset.train, table([e for e, out in zip(TEN, held, strict=True) if not out]))
    np.testing.assert_array_equal(load(path, holdout=share).held_out.reward, dataset.held_out.reward)


def test_a_single_episode_stays_in_training(tmp_path, caplog):
    dataset = load(write_table(tmp_path / "d.npz", table(TEN[-1:])), holdout=0.9)
    assert (len(dataset.train), dataset.held_out) == (10, None)
    assert "single episode" in caplog.text


def test_spaces_are_inferred_over_all_files(tmp_path):
    def infer(*actions):
        paths = [write_table(tmp_path / f"{i}.npz", table() | {"actions": a}) for i, a in enumerate(actions)]
        return load(*paths, spaces=None).spaces.action

    assert infer(np.arange(12) % 2 + 1, np.arange(12) % 5) == gym.spaces.Discrete(5)
    box = infer(np.tile([-1.5, 0.0], (12, 1)), np.tile([0.5, 0.0], (12, 1)))
    assert (box.low.tolist(), box.high.tolist()) == ([-1.5, 0.0], [0.5, 0.0])


def test_reference_scores(tmp_path, path):
    def reference(source, **fields):
        return describe_dataset(config(source, **fields), trust=False).reference

    folder = write_minari(tmp_path / "d", metadata={"ref_min_score": -5, "ref_max_score": 7})
    assert reference(folder) == (-5, 7)
    assert reference(folder, ref_min_score=0.0) == (0, 7)
    assert reference(path) is None
    assert reference(path, ref_min_score=1.0, ref_max_score=2.0) == (1, 2)
    for source in (folder, path):
        with pytest.raises(InputError, match=r"dataset\.ref_max_score"):
            reference(source, ref_min_score=7.0)


def test_a_missing_source(tmp_path, path):
    with pytest.raises(InputError, match=r"does not exist\. Did you mean ten\.npz\?"):
        describe_dataset(config(path, tmp_path / "tem.npz"), trust=False)
    with pytest.raises(InputError, match="is a folder with no data/metadata"):
        load(tmp_path)
    with pytest.raises(InputError, match="is empty"):
        load()
