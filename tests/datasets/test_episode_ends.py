"""Where a log's episodes end and how. Each row's observation is its number, so that results read off."""

import numpy as np
import pytest

from border_hydra.config.agents import BcConfig
from border_hydra.config.run import ColumnsConfig, EnvConfig
from border_hydra.errors import InputError
from tests.datasets import samples

pd = pytest.importorskip("pandas")

SPIKE = (20, 7, 20, 13, 20, 20)  # no chance would give four of six the same length


@pytest.fixture
def load(tmp_path):
    def load(columns, limit=None, step=None, suffix="csv", **fields):
        log = pd.DataFrame({"action": 0.5, "reward": 1.0} | columns)
        log["obs"] = log.get("obs", np.arange(len(log)))
        getattr(log, f"to_{suffix}")(path := tmp_path / f"log.{suffix}")
        env, names = EnvConfig(max_episode_steps=limit), ColumnsConfig(step=step)
        return samples.load(path, spaces=None, env=env, columns=names, **fields)

    return load


def ids(lengths):
    return {"episode": np.repeat(range(len(lengths)), lengths)}


def dones(lengths):
    return {"done": np.isin(np.arange(sum(lengths)), np.cumsum(lengths) - 1)}


def rows(data, flags):
    return data.obs[flags].ravel().tolist()


@pytest.mark.parametrize(
    ("columns", "given", "terminal"),
    [
        (ids((2, 4, 3)), {"episode_ends": "terminated"}, [1, 5, 8]),
        (ids((2, 4, 3)), {"episode_ends": "timeout"}, []),
        (ids((2, 4, 3)), {"limit": 3}, [1]),
        (ids(SPIKE), {}, [26, 59]),
        (ids((2, 2)) | {"reward": [0, 1, 0, -1]}, {}, [1, 3]),
        (ids((1, 1, 1)), {}, [0, 1, 2]),
        (dones((2, 4, 3)), {}, [1, 5, 8]),
        (dones((2, 4, 3)), {"limit": 4}, [1, 8]),
        (dones(SPIKE), {}, [26, 59]),
        ({"terminal": [0, 1, 0, 1], "timeout": [0, 0, 0, 1]}, {}, [1]),
        (ids((2, 2, 2)) | {"terminal": [0, 1, 0, 0, 0, 0]}, {"episode_ends": "timeout"}, [1]),
        (ids((2, 2, 2)) | {"timeout": [0, 1, 0, 0, 0, 0]}, {"episode_ends": "terminated"}, [3, 5]),
        (ids((3, 2, 3)), {"episode_ends": "guess"}, [4]),
        (ids((2, 4, 3)), {"episode_ends": "guess"}, [1, 5, 8]),
        (dones((3, 3)), {"episode_ends": "guess"}, [2, 5]),
    ],
)
def test_which_ends_are_terminations(load, columns, given, terminal):
    data = load(columns, **given).train
    assert rows(data, data.terminated) == terminal


@pytest.mark.parametrize(
    ("columns", "key"),
    [
        (ids((2, 4, 3)), "terminated"),
        (ids((3, 2, 3)), "terminated"),
        (ids((3, 3, 3)), "timeout"),
        (dones((3, 3, 3)), "timeout"),
        ({"obs": np.arange(5)}, "never"),
        ({"obs": np.arange(5)}, "every_row"),
    ],
)
def test_ends_that_the_data_does_not_show_are_asked_for_unless_cloning(load, columns, key):
    with pytest.raises(InputError, match=f"dataset.episode_ends={key}"):
        load(columns)
    assert load(columns, episode_ends=key).lacks is None
    cloned = load(columns, agent=BcConfig())
    assert len(cloned.train) == len(next(iter(columns.values()))) and "does not show" in cloned.lacks


def test_every_row_is_a_decision_of_its_own(load):
    data = load({"propensity": [0.5, 0.25, 1]}, episode_ends="every_row").train
    assert data.terminated.all() and data.propensity.tolist() == [0.5, 0.25, 1]
    with pytest.raises(InputError, match=r"'propensity', row 1 .* a probability"):
        load({"action": [0, 1, 0], "propensity": [0.5, 0, 1]}, episode_ends="every_row").rows_to_estimate_on()


HOURS = pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 1, 2, 3.1, 9, 10, 11], "h")


@pytest.mark.parametrize(
    ("columns", "told", "successors"),
    [
        ({"at": HOURS}, "never", [1, 2, 3, 5, 6]),
        ({"at": [0, 1, 2, 3, 9, 10, 11]} | ids([7]), "timeout", [1, 2, 3, 5, 6]),
        ({"at": HOURS} | ids([7]), "timeout", [1, 2, 3, 4, 5, 6]),
    ],
)
def test_no_step_leads_across_a_gap(load, columns, told, successors):
    data = load(columns, step="at", episode_ends=told).train
    assert data.next_obs[:].ravel().tolist() == successors
    assert data.starts.tolist() == [0] and not data.terminated.any()


def test_a_run_with_no_end_is_held_out_by_stretches(load):
    dataset = load({"obs": np.arange(5001)}, episode_ends="never", holdout=None)
    train, held = (part.obs[:].ravel() for part in (dataset.train, dataset.held_out))
    assert (len(train), len(held), len({*(held // 100)})) == (4000, 1000, 10)
    assert (np.diff(train)[~dataset.train.truncated[:-1]] == 1).all()


CLOSED = {
    "obs": [0, 1, 2, 3, 4, 5, 6],
    "action": ["up", "down", None, "up", "up", "down", None],
    "reward": [1, 2, None, 3, 4, 5, None],
    "terminal": [0, 0, 1, 0, 0, 0, None],
}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("more", "order"),
    [
        ({}, range(7)),
        ({"episode": ["a", "a", None, "b", "b", "b", None]}, range(7)),
        (ids((3, 4)) | {"step": [0, 1, None, 0, 1, 2, None]}, [6, 2, 4, 0, 5, 1, 3]),
        (ids((3, 4)) | {"step": [0, 1, 2, 0, 1, 2, 3]}, [6, 2, 4, 0, 5, 1, 3]),
    ],
)
def test_a_closing_row_gives_the_last_observation(load, suffix, more, order):
    data = load(
        {name: [values[i] for i in order] for name, values in (CLOSED | more).items()}, suffix=suffix
    ).train
    assert (rows(data, slice(None)), data.next_obs[:].ravel().tolist()) == ([0, 1, 3, 4, 5], [1, 2, 4, 5, 6])
    assert (data.action.tolist(), data.reward.tolist()) == ([1, 0, 1, 1, 0], [1, 2, 3, 4, 5])
    assert (rows(data, data.terminated), rows(data, data.truncated)) == ([1], [1, 5])


def test_a_row_without_an_action_within_an_episode_is_refused(load):
    with pytest.raises(InputError, match=r"'action', row 2 .* has no value"):
        load(CLOSED | ids([7]) | {"step": range(7)})


def test_shuffled_rows_do_not_pass_for_first_states(load):
    columns = {"obs": np.arange(40), "next_obs": np.arange(1, 41), "terminal": np.arange(40) % 10 == 9}
    assert load(columns).rows_to_estimate_on(held_out=False).starts.tolist() == [0, 10, 20, 30]
    order = np.random.default_rng(0).permutation(40)
    shuffled = load({name: values[order] for name, values in columns.items()})
    assert (shuffled.train.next_obs[:] == shuffled.train.obs[:] + 1).all()
    with pytest.raises(InputError, match="which states begin its episodes"):
        shuffled.rows_to_estimate_on(held_out=False)


@pytest.mark.parametrize(("episodes", "agent", "held"), [(50, None, 10), (49, None, 0), (9, BcConfig(), 1)])
def test_with_no_environment_episodes_are_held_out_by_default(load, episodes, agent, held):
    dataset = load(ids([3] * episodes), episode_ends="terminated", holdout=None, agent=agent)
    assert len(dataset.held_out or ()) == 3 * held


def test_a_shared_length_that_ends_in_an_outcome_is_not_taken_for_a_time_limit(load):
    reward = np.random.default_rng(0).random(sum(SPIKE)) + 100 * dones(SPIKE)["done"]
    with pytest.raises(InputError, match="does not show how its episodes ended"):
        load(ids(SPIKE) | {"reward": reward})


def test_visits_on_uneven_days_follow_each_other(load):
    days = np.cumsum([1, 1, 1, 2, 1, 3, 1, 1, 2])
    assert len(load(ids([9]) | {"step": days}, episode_ends="terminated").train) == 9


def test_a_missing_action_within_flagged_episodes_closes_none(load):
    log = {"action": [0.5, None, 0.5, 0.5, 0.5, 0.5], "reward": 0.0, "terminal": [0, 0, 0, 1, 0, 1]}
    with pytest.raises(InputError, match="action"):
        load(log)


def test_closing_rows_leave_choices_choices(load):
    log = ids((3, 3)) | {"action": pd.array([0, 1, None, 2, 1, None], "Int64"), "reward": [1, 1, 0, 1, 1, 0]}
    assert load(log, episode_ends="timeout").train.action.tolist() == [0, 1, 2, 1]


def test_a_faulty_propensity_that_nobody_named_stops_only_an_estimate(load):
    dataset = load({"action": [0, 1, 0], "propensity": [0.5, None, 0.5]}, episode_ends="every_row")
    assert len(dataset.train) == 3
    with pytest.raises(InputError, match=r"no estimate.*'propensity'"):
        dataset.rows_to_estimate_on(held_out=False)
