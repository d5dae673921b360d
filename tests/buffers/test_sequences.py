"""Sequences from replay, against a list of transitions."""

import numpy as np
import pytest

from border_hydra.buffers.replay import dataset_batch, make_replay
from border_hydra.buffers.spec import DataSpec
from border_hydra.config.run import BufferConfig
from tests.buffers.test_replay import as_dataset, spaces_for, stream
from tests.envs.transitions import block, random_blocks

SPACES, SPEC = spaces_for("vector"), DataSpec(sequence=5, burn_in=2)


def filled(rows, n_envs=1, capacity=1000, spec=SPEC, dataset=None, n_step=1):
    config, rng = BufferConfig(capacity=capacity, n_step=n_step), np.random.default_rng(0)
    replay = make_replay(config, SPACES, rng=rng, gamma=0.5, n_envs=n_envs, spec=spec, dataset=dataset)
    for part in random_blocks(rows, np.random.default_rng(1)) if rows else ():
        replay.add(block(*part))
    return replay


def sampled(replay, count):
    """Each field as (sequences, steps). A row's action is its serial number."""
    out = {
        name: field.zeros(count * replay.spec.sequence) for name, field in replay.spec.fields(SPACES).items()
    }
    replay.sample_into(out, 0)
    return {name: each.reshape(-1, count, *each.shape[1:]).swapaxes(0, 1) for name, each in out.items()}


@pytest.mark.parametrize(("n_envs", "capacity"), [(1, 1000), (3, 1000), (3, 40)])
def test_a_sequence_follows_one_copy_up_to_its_newest_step(n_envs, capacity):
    rows = stream("vector", 100, n_envs)
    batch = sampled(filled(rows, n_envs, capacity), 600)
    assert set(batch["action"][:, 0]) == set(range(max(100 - capacity, 0), 100))
    assert batch["weight"].mean() == pytest.approx(1)
    assert len(set(batch["weight"].ravel()) - {0}) == 1
    for number, first in enumerate(batch["action"][:, 0]):
        own = rows[first::n_envs][:5]
        ended = [row.terminated or row.truncated for row in own]
        counted = [step >= 2 or any(ended[:step]) for step in range(len(own))]
        assert (batch["weight"][number] > 0).tolist() == counted + [False] * (5 - len(own))
        assert batch["ends"][number, : len(own) - 1].tolist() == ended[:-1]
        for name in ("action", "obs", "next_obs"):
            assert np.array_equal(batch[name][number, : len(own)], [getattr(row, name) for row in own])


def test_a_cut_episode_ends_within_a_sequence_and_a_saved_buffer_goes_on_alike():
    rows = stream("vector", 20, ending=0)
    first, second = filled(rows[:10]), filled([])
    first.end_episodes()
    second.load_state_dict(first.state_dict())
    for replay in (first, second):
        for row in rows[10:]:
            replay.add(block(row))
    ours, theirs = sampled(first, 100), sampled(second, 100)
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)
    assert np.array_equal(ours["ends"] > 0, np.isin(ours["action"], [9, 19]))
    assert [7, 8, 9, 10, 11] in ours["action"].tolist()


def test_a_sequence_stays_within_the_dataset_or_the_collected_steps():
    data = as_dataset(stream("vector", 12, ending=0))
    batch = sampled(filled(stream("vector", 8, first=100, ending=0), dataset=data), 300)
    expected = {tuple((first + k) % 12 for k in range(5)) for first in range(12)}
    expected |= {tuple(min(first + k, 107) for k in range(5)) for first in range(100, 108)}
    assert set(map(tuple, batch["action"].tolist())) == expected
    assert np.array_equal(batch["ends"] > 0, np.isin(batch["action"], [11, 107]))
    held_out = dataset_batch(data, np.arange(7), SPEC, SPACES)
    assert held_out["action"].tolist() == [0, 5, 1, 6, 2, 7, 3, 8, 4, 9]


def test_numbers_from_the_info_add_up_over_n_steps_as_rewards_do():
    rows = [row._replace(extras={"cost": 2.0**row.action}) for row in stream("vector", 4, ending=0)]
    batch = sampled(filled(rows, spec=DataSpec(info={"cost": "cost"}), n_step=3), 50)
    costs = dict(zip(batch["action"].ravel().tolist(), batch["cost"].ravel().tolist(), strict=True))
    assert costs == {0: 1 + 2 / 2 + 4 / 4, 1: 2 + 4 / 2 + 8 / 4, 2: 4 + 8 / 2, 3: 8}
