"""The buffer against a list of transitions, read the slow and obvious way."""

import tracemalloc

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from border_hydra.buffers.priorities import SumTree
from border_hydra.buffers.replay import make_replay, replay_bytes
from border_hydra.config.run import BufferConfig, PerConfig
from border_hydra.datasets.transitions import Transitions
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from tests.envs.stored import stored
from tests.envs.transitions import Transition, block, random_blocks

GAMMA = 0.9
KINDS = ["vector", "stacked", "zero padded", "newest first", "stacked colour", "unstacked", "mostly still"]


def spaces_for(kind, side=8):
    shape = {"stacked colour": (2, side, side, 3), "unstacked": (side, side, 3)}.get(kind, (4, side, side))
    return Spaces(Box(0, 1, (3,)) if kind == "vector" else Box(0, 255, shape, np.uint8), Discrete(10**6))


def episodes(kind, env, rng, side, ending):
    """One environment's endless transitions."""
    spaces = spaces_for(kind, side)

    def after(obs):
        if kind == "vector":
            return rng.random(3, np.float32)
        new = rng.integers(0, 256, (spaces.frame_channels, side, side), np.uint8)
        if kind == "mostly still":
            new[:] = rng.random() < 0.2
        if obs is None:
            obs = np.tile(new, (spaces.obs_shape[0] // len(new), 1, 1)) * np.uint8(kind != "zero padded")
        return np.concatenate([new, obs[:-1]] if kind == "newest first" else [obs[len(new) :], new])

    obs = after(None)
    while True:
        next_obs, (terminated, truncated) = after(obs), rng.random(2) < ending
        yield Transition(env, obs, None, rng.normal(), next_obs, terminated, truncated, None)
        lost_life = terminated and not truncated and rng.random() < 0.5
        obs = after(None) if (terminated or truncated) and not lost_life else next_obs


def stream(kind, count, n_envs=1, seed=0, first=0, side=8, ending=0.1):
    """Transitions from environments in turn. Each one's action is its serial number, which identifies it."""
    rng = np.random.default_rng(seed)
    sources = [episodes(kind, env, rng, side, ending) for env in range(n_envs)]
    return [next(sources[i % n_envs])._replace(action=first + i) for i in range(count)]


def as_dataset(rows):
    fields = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    columns = {name: np.array([getattr(row, name) for row in rows]) for name in fields}
    return Transitions(**{**columns, "reward": columns["reward"].astype(np.float32)})


def build(kind="vector", n_envs=1, dataset=None, online=True, seed=0, side=8, split=None, **fields):
    rng, config, spaces = np.random.default_rng(seed), BufferConfig(**fields), spaces_for(kind, side)
    data = {"dataset": dataset, "online": online, "from_dataset": split}
    return make_replay(config, spaces, rng=rng, gamma=GAMMA, n_envs=n_envs, **data)


def sample(replay, size, kind="vector", opt_steps=0):
    spaces = spaces_for(kind)
    out = {name: np.ones(size, np.float32) for name in ("reward", "continues", "steps", "weight")}
    out |= {name: np.zeros((size, *spaces.obs_shape), spaces.obs_dtype) for name in ("obs", "next_obs")}
    out["action"] = np.zeros(size, np.int64)
    replay.sample_into(out, opt_steps)
    return out


def slow_n_step(rows, start, n_step):
    chain = []
    for row in rows[start:]:
        if row.env == rows[start].env:
            chain.append(row)
            if row.terminated or row.truncated or len(chain) == n_step:
                break
    return {
        "obs": chain[0].obs,
        "reward": sum(GAMMA**k * row.reward for k, row in enumerate(chain)),
        "next_obs": chain[-1].next_obs,
        "continues": not chain[-1].terminated,
        "steps": len(chain),
    }


def assert_holds(replay, parts, n_step, kind="vector"):
    """The buffer gives every row of these lists and no other, with returns that stay within one list."""
    expected = {row.action: slow_n_step(rows, i, n_step) for rows in parts for i, row in enumerate(rows)}
    batch = sample(replay, 20 * len(expected), kind)
    assert len(replay) == len(expected) and set(batch["action"].tolist()) == set(expected)
    for name in ("obs", "reward", "next_obs", "continues", "steps"):
        column = np.array([expected[serial][name] for serial in batch["action"]])
        assert np.allclose(batch[name], column, rtol=0, atol=1e-5 if name == "reward" else 0), name


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_samples_match_the_slow_version(kind, seed):
    rng = np.random.default_rng(seed)
    capacity, n_envs, n_step = [1, 2, 7, 12, 16, 25][seed], int(rng.integers(1, 4)), 1 + (seed + 1) % 5
    fields = {"capacity": capacity, "n_step": n_step, "per_config": PerConfig() if seed % 2 else None}
    replay, rows = build(kind, n_envs, **fields), stream(kind, 100, n_envs, seed)
    for part in random_blocks(rows, rng):
        replay.add(block(*part))
        count = part[-1].action + 1
        if rng.random() < 0.1:
            assert_holds(replay, [rows[:count][-capacity:]], n_step, kind)
        if rng.random() < 0.05:
            state, replay = stored(replay.state_dict()), build(kind, n_envs, **fields)
            replay.load_state_dict(state)
    assert_holds(replay, [rows[-capacity:]], n_step, kind)


@pytest.mark.parametrize("kind", ["vector", "stacked"])
def test_end_episodes_keeps_returns_from_bridging(kind):
    parts = [stream(kind, 5, 2, ending=0), stream(kind, 6, 2, seed=1, first=100, ending=0)]
    replay = build(kind, 2, n_step=3, capacity=20)
    for rows in parts:
        for row in rows:
            replay.add(block(row))
        replay.end_episodes()
    assert_holds(replay, parts, 3, kind)


@pytest.mark.parametrize("kind", ["vector", "stacked"])
@pytest.mark.parametrize("per", [None, PerConfig()])
def test_a_dataset_stays_while_collected_rows_wrap_around(kind, per):
    data, rows = stream(kind, 15, seed=1, first=1000), stream(kind, 30)
    replay = build(kind, dataset=as_dataset(data), capacity=8, n_step=3, per_config=per)
    assert_holds(replay, [data], 3, kind)
    for row in rows:
        replay.add(block(row))
    assert_holds(replay, [data, rows[-8:]], 3, kind)
    replay.load_state_dict(stored(replay.state_dict(contents=False)))
    assert_holds(replay, [data], 3, kind)


def test_offline_shares_the_dataset_and_never_saves_it():
    rows = stream("vector", 30)
    dataset = as_dataset(rows)
    replay = build(dataset=dataset, online=False, capacity=4, n_step=4)
    assert_holds(replay, [rows], 4)
    assert list(replay.state_dict()) == ["rng"]
    dataset.obs[:] = 7
    assert (sample(replay, 5)["obs"] == 7).all()


@pytest.mark.parametrize("kind", ["vector", "stacked"])
def test_a_state_without_contents_loads_as_an_empty_buffer(kind):
    replay, rows = build(kind, capacity=9, n_step=2, per_config=PerConfig()), stream(kind, 20, ending=0)
    for row in rows[:15]:
        replay.add(block(row))
    replay.load_state_dict(stored(replay.state_dict(contents=False)))
    with pytest.raises(RuntimeError, match="empty"):
        sample(replay, 1, kind)
    for row in rows[15:]:
        replay.add(block(row))
    assert_holds(replay, [rows[15:]], 2, kind)


@pytest.mark.parametrize("kind", ["vector", "stacked"])
@pytest.mark.parametrize("per", [None, PerConfig()])
@pytest.mark.parametrize("stop", [0, 11, 75])
def test_a_loaded_buffer_continues_bit_for_bit(kind, per, stop):
    def train(replay, rows):
        batches = []
        for row in rows:
            replay.add(block(row))
            batches.append(sample(replay, 4, kind, row.action))
            replay.update_priorities(batches[-1]["reward"] * 3)
        return batches

    rows = stream(kind, 110, 2)
    unbroken, resumed = (build(kind, 2, seed=s, capacity=40, n_step=3, per_config=per) for s in (0, 1))
    train(unbroken, rows[:stop])
    resumed.load_state_dict(stored(unbroken.state_dict()))
    for ours, theirs in zip(train(resumed, rows[stop:]), train(unbroken, rows[stop:]), strict=True):
        assert all(np.array_equal(ours[name], theirs[name]) for name in ours)


def test_another_capacity_is_refused():
    with pytest.raises(InputError, match=r"buffer\.capacity=5"):
        build(capacity=5).load_state_dict(build(capacity=6).state_dict())


@pytest.mark.parametrize("normalize", ["all", "batch"])
@pytest.mark.parametrize("capacity", [5, 16, 17, 300])
def test_priorities_match_the_papers_formulas(normalize, capacity):
    per = PerConfig(alpha=0.7, beta_0=0.4, beta_final=0.9, n_opts_final=200, normalize=normalize)
    replay, rng = build(capacity=capacity, per_config=per), np.random.default_rng(capacity)
    priority, largest = {}, 1.0  # by serial number
    for step, row in enumerate(stream("vector", 400)):
        replay.add(block(row))
        priority[step] = largest
        priority.pop(step - capacity, None)
        batch = sample(replay, 6, opt_steps=step)
        drawn, total = batch["action"].tolist(), sum(priority.values())
        beta = np.interp(step, [0, 200], [0.4, 0.9])
        weight = {serial: (len(priority) * p / total) ** -beta for serial, p in priority.items()}
        top = max(weight[serial] for serial in (weight if normalize == "all" else drawn))
        assert np.allclose(batch["weight"], [weight[serial] / top for serial in drawn], rtol=1e-5, atol=0)
        error = {serial: rng.normal() * 3 for serial in drawn}
        replay.update_priorities(np.array([error[serial] for serial in drawn]))
        priority |= {serial: (abs(value) + 1e-6) ** 0.7 for serial, value in error.items()}
        largest = max(largest, *priority.values())
    counts = np.bincount(sample(replay, 50_000)["action"], minlength=400)
    expected = np.array([priority.get(serial, 0) for serial in range(400)]) / sum(priority.values()) * 50_000
    assert np.abs(counts - expected).max() < 2  # stratified draws miss a share by under one at each end


def test_errors_that_are_not_finite_or_are_out_of_date_are_ignored():
    replay, rows = build(capacity=3, per_config=PerConfig(alpha=1)), stream("vector", 4)
    for row in rows[:3]:
        replay.add(block(row))
    assert sample(replay, 3)["action"].tolist() == [0, 1, 2]
    replay.add(block(rows[3]))  # replaces row 0
    replay.update_priorities(np.float32([50, np.nan, 2]))
    assert np.bincount(sample(replay, 400)["action"]).tolist() == pytest.approx([0, 100, 200, 100], abs=1)


def test_the_tree_never_drifts_into_an_empty_slot():
    tree, rng = SumTree(5000), np.random.default_rng(0)
    filled = rng.choice(np.arange(100, 4000), 40, replace=False)
    for _ in range(300):
        tree.leaves[filled] = 10.0 ** rng.uniform(-12, 12, 40)
        tree.refresh(filled)
        assert np.isin(tree.find(np.array([0.0, rng.random(), 1 - 2**-53, 1.0])), filled).all()
    tree.leaves[filled] = 1e-12
    tree.refresh(filled)
    assert tree.find((np.arange(40) + 0.5) / 40).tolist() == sorted(filled)


@pytest.mark.parametrize("kind", ["stacked", "newest first"])
def test_memory_per_transition_and_its_estimate(kind):
    fields = {"capacity": 3000, "n_step": 3, "per_config": PerConfig()}
    rng = np.random.default_rng(0)
    sources = [episodes(kind, env, rng, 84, 0.005) for env in range(2)]
    tracemalloc.start()
    try:
        replay = build(kind, 2, side=84, **fields)
        for serial in range(4000):
            replay.add(block(next(sources[serial % 2])._replace(action=0)))
        del sources
        full = tracemalloc.get_traced_memory()[0]
        state = replay.state_dict()
        saving = tracemalloc.get_traced_memory()[0] - full
    finally:
        tracemalloc.stop()
    assert full / 3000 <= 7500
    assert state["ring"] and saving < 0.1 * full
    assert replay_bytes(BufferConfig(**fields), spaces_for(kind, 84), 2) == pytest.approx(full, rel=0.1)


@pytest.mark.parametrize("split", [0, 1, 300, 600])
@pytest.mark.parametrize(("given", "collected"), [(3, 40), (20, 1)])
def test_a_fixed_part_of_each_batch_is_the_datasets_whatever_the_sizes(split, given, collected):
    data, rows = stream("vector", given, seed=1), stream("vector", collected, 2, first=given)
    replay = build(n_envs=2, dataset=as_dataset(data), split=split, capacity=15, n_step=3)
    for row in rows:
        replay.add(block(row))
    batch, parts = sample(replay, 600), (data, rows[-15:])
    for part, serials in zip(parts, np.split(batch["action"], [split]), strict=True):
        own = {row.action for row in part}
        assert set(serials.tolist()) == own if len(serials) >= 300 else set(serials.tolist()) <= own
    expected = {row.action: slow_n_step(part, i, 3) for part in parts for i, row in enumerate(part)}
    for name in ("obs", "reward", "next_obs", "continues", "steps"):
        column = np.array([expected[serial][name] for serial in batch["action"]])
        assert np.allclose(batch[name], column, rtol=0, atol=1e-5), name
