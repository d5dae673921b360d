"""Sampling for a whole pack against each member's own buffer."""

import numpy as np
import pytest

from border_hydra.buffers.pack_sampler import pack_sampler
from border_hydra.buffers.replay import make_replay
from border_hydra.buffers.spec import DataSpec, Field, Next
from border_hydra.config.run import BufferConfig, PerConfig
from tests.buffers.test_replay import as_dataset, spaces_for, stream
from tests.envs.transitions import block

SPACES = spaces_for("vector")
GAMMAS = 0.9, 0.5, 0.99


def replays(config, spaces=SPACES, **given):
    return [
        make_replay(config, spaces, rng=np.random.default_rng(seed), gamma=gamma, n_envs=2, **given)
        for seed, gamma in enumerate(GAMMAS)
    ]


def batches(spec, spaces=SPACES):
    return {name: field.zeros(len(GAMMAS), 33) for name, field in spec.fields(spaces).items()}


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("online", [True, False])
def test_each_member_gets_the_batch_that_it_would_alone(n_step, online):
    spec = DataSpec(stored={"mark": Field()} if online else {}, derived={"next_action": Next("action")})
    data = None if online else as_dataset(stream("vector", 50))
    config = BufferConfig(capacity=23, n_step=n_step)
    packed, alone = (replays(config, spec=spec, dataset=data, online=online) for _ in range(2))
    streams = [stream("vector", 80, n_envs=2, seed=seed, first=100 * seed) for seed in range(3)]
    ours, theirs, sample = batches(spec), batches(spec), None
    for step in range(80):  # three times round the ring
        members = [0, 1, 2] if step < 60 else [0, 2]
        for member in members if online else ():
            row = streams[member][step]
            for replay in (packed[member], alone[member]):
                replay.add(block(row._replace(extras={"mark": np.float32(-row.action)})))
        sample = sample or pack_sampler(packed, ours)  # with rows in the buffers already
        sample(members)
        for member in members:
            alone[member].sample_into({name: array[member] for name, array in theirs.items()}, 0)
        np.testing.assert_equal(*({name: a[members] for name, a in each.items()} for each in (ours, theirs)))
    np.testing.assert_equal(*([replay.state_dict() for replay in each] for each in (packed, alone)))


def test_other_buffers_are_left_to_sample_for_themselves():
    plain, pixels, data = BufferConfig(capacity=9), spaces_for("stacked"), as_dataset(stream("vector", 5))
    for sources in (
        replays(BufferConfig(capacity=9, per_config=PerConfig())),
        replays(plain, pixels),
        replays(plain, dataset=data),
        [*replays(plain)[:2], replays(BufferConfig(capacity=8))[2]],
    ):
        assert pack_sampler(sources, batches(DataSpec())) is None
