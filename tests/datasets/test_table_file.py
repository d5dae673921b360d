import pickle
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest

from border_hydra.config.run import EnvConfig
from border_hydra.datasets import transitions
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from tests.datasets.samples import (
    ACTION,
    OBSERVATION,
    assert_holds,
    episodes,
    load,
    table,
    without,
    write_table,
)


@pytest.fixture(params=["d.hdf5", "d.npz"])
def path(request, tmp_path, monkeypatch):
    monkeypatch.setattr(transitions, "BLOCK_BYTES", 40)  # so that even these files span several blocks
    return tmp_path / request.param


@pytest.mark.parametrize(
    "names",
    [
        "observations actions rewards next_observations terminals timeouts",
        "obs action reward next_obs terminations truncations",
        "States Actions Rewards Next_States Terminated Truncated",
        "obs acts rews next_obs dones timeouts",
    ],
)
def test_spellings(path, names):
    write_table(path, dict(zip(names.split(), table().values(), strict=True)))
    assert_holds(load(path).train, table())


@pytest.mark.parametrize("dtype", ["<f8", ">f8"])
def test_float64_columns_of_any_shape_and_order(path, dtype):
    columns = {name: np.asfortranarray(values.reshape(12, -1), dtype) for name, values in table().items()}
    columns["actions"] = columns["actions"][:, 0]
    assert_holds(load(write_table(path, columns)).train, table())


def test_compressed_hdf5_under_any_name(tmp_path):
    assert_holds(load(write_table(tmp_path / "a b=é.dat", table(), compression="gzip")).train, table())


def test_done_that_includes_timeouts_is_not_termination(path):
    columns = table()
    columns["dones"] = columns.pop("terminals") | columns["timeouts"]
    assert_holds(load(write_table(path, columns)).train, table())


def test_next_observations_reveal_unmarked_timeouts(path):
    assert_holds(load(write_table(path, without(table(), "timeouts"))).train, table())


def test_without_next_observations_no_row_leads_into_another_episode(path):
    columns = table()  # episodes: rows 0-3 time out, 4-6 terminate, 7-11 time out
    data = load(write_table(path, without(columns, "next_observations"))).train
    np.testing.assert_array_equal(data.obs, columns["observations"][[0, 1, 2, 4, 5, 6, 7, 8, 9, 10]])
    np.testing.assert_array_equal(data.next_obs, columns["observations"][[1, 2, 3, 5, 6, 6, 8, 9, 10, 11]])
    assert np.flatnonzero(data.terminated).tolist() == [5]
    assert np.flatnonzero(data.truncated).tolist() == [2, 5, 9]


@pytest.mark.parametrize("seed", range(5))
def test_without_next_observations_matches_a_row_by_row_reading(path, seed):
    rng = np.random.default_rng(seed)
    played = episodes(rng.integers(1, 5, 12), rng.choice(12, 5).tolist(), seed)
    expected = []
    for episode in played:
        if episode["terminations"][-1]:
            expected.append({**episode, "observations": episode["observations"].copy()})
            expected[-1]["observations"][-1] = episode["observations"][-2]
        elif len(episode["rewards"]) > 1:
            expected.append({name: values[:-1].copy() for name, values in episode.items()})
            expected[-1]["truncations"][-1] = True
    write_table(path, without(table(played), "next_observations"))
    assert_holds(load(path).train, table(expected))


@pytest.mark.parametrize(
    ("env", "lengths", "ends"),
    [
        (EnvConfig(id="Pendulum-v1", max_episode_steps=4), (4, 3, 4, 4), [2, 5, 8, 11]),
        (EnvConfig(id="Pendulum-v1"), (200, 3, 200, 9), [198, 201, 400, 408]),
    ],
)
def test_time_limit_stands_in_for_missing_timeouts(path, env, lengths, ends):
    write_table(path, without(table(episodes(lengths)), "timeouts", "next_observations"))
    assert np.flatnonzero(load(path, env=env).train.truncated).tolist() == ends


def test_unknowable_timeouts_get_a_warning(path, caplog):
    assert len(load(write_table(path, without(table(), "timeouts", "next_observations"))).train) == 11
    assert "env.max_episode_steps" in caplog.text


def test_dictionary_keys_are_matched_by_name(path):
    columns = table()
    for name in ("observations", "next_observations"):
        values = columns.pop(name)
        columns |= {f"{name}/z": values[:, 1:], f"{name}/a": values[:, 0]}
    parts = [("z", gym.spaces.Box(-9, 9, (2,))), ("a", gym.spaces.Box(-9, 9, (1,)))]
    write_table(path, columns)
    assert_holds(load(path, spaces=Spaces(gym.spaces.Dict(parts), ACTION)).train, table())
    assert_holds(load(path, spaces=None).train, table())
    with pytest.raises(InputError, match=r"has the keys \['a', 'z'\], but .* \['b', 'z'\]"):
        load(path, spaces=Spaces(gym.spaces.Dict(z=parts[0][1], b=parts[1][1]), ACTION))


def spoil(name, row, value):
    columns = table()
    columns[name] = columns[name].astype(np.float64)
    columns[name][row] = value
    return columns


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (without(table(), "rewards"), "column 'rewards' is missing"),
        (without(table(), "terminals", "timeouts"), "does not show where its episodes end"),
        (table() | {"actions": np.zeros((11, 1))}, "column 'actions' has 11 rows, but 'observations' has 12"),
        (spoil("observations", (7, 2), np.nan), "column 'observations', row 7 is empty or nan"),
        (spoil("next_observations", (11, 0), 1e300), "column 'next_observations', row 11 holds 1e"),
        (spoil("actions", 10, np.nan), "column 'actions', row 10 is empty or nan"),
        (spoil("rewards", 5, -np.inf), "column 'rewards', row 5 holds -inf"),
        (spoil("terminals", 2, 0.5), "column 'terminals', row 2 holds 0.5"),
        ({name: values[:0] for name, values in table().items()}, "column 'observations' has no rows"),
        (table() | {"observations": np.zeros((12, 4))}, r"'observations', row 0 has shape \(4,\), .*\(3,\)"),
        (table() | {"rewards": np.zeros((12, 2))}, r"column 'rewards' has shape \(12, 2\)"),
        (table() | {"rewards": np.float32(1)}, "column 'rewards' is not an array"),
        (table() | {"actions": np.full(12, b"up")}, "'actions', row 0 holds 'up', .* array of numbers"),
        ({k: v[:1] for k, v in without(table(), "next_observations").items()}, "no row has a successor"),
    ],
)
def test_refusals_name_file_column_and_row(path, columns, message):
    with pytest.raises(InputError, match=message) as refusal:
        load(write_table(path, columns))
    assert str(path) in str(refusal.value)


def test_discrete_actions_count_from_the_start_of_their_space(path):
    spaces = Spaces(OBSERVATION, gym.spaces.Discrete(3, start=-1))
    actions = np.tile([-1.0, 0.0, 1.0], 4)
    data = load(write_table(path, table() | {"actions": actions}), spaces=spaces).train
    np.testing.assert_array_equal(data.action, np.tile([0, 1, 2], 4), strict=True)
    for wrong in (2.0, 0.5):
        actions[8] = wrong
        with pytest.raises(InputError, match=f"column 'actions', row 8 holds {wrong}"):
            load(write_table(path, table() | {"actions": actions}), spaces=spaces)


def test_actions_outside_the_bounds_are_counted_and_kept(path, caplog):
    columns = table()
    columns["actions"][[1, 4, 9], 0] = [2.5, -3.0, 2.0]
    assert_holds(load(write_table(path, columns)).train, columns)
    assert "2 of 12 actions are outside" in caplog.text


def test_a_file_cut_short_is_refused(path):
    content = write_table(path, table()).read_bytes()
    for length in (len(content) // 2, 0):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="cannot be read as an HDF5 or NPZ"):
            load(path)


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


def test_nothing_is_unpickled(tmp_path):
    marker, path = tmp_path / "unpickled", tmp_path / "d.npz"
    objects = np.array([MakesFolder(marker)] * 12)
    assert_holds(load(write_table(path, table() | {"infos": objects})).train, table())
    with pytest.raises(InputError, match=r"column 'actions' .* never unpickled"):
        load(write_table(path, table() | {"actions": objects}))
    path.write_bytes(pickle.dumps(objects))
    with pytest.raises(InputError, match="is a pickle"):
        load(path)
    assert not marker.exists()


@pytest.mark.parametrize("dropped", ["nothing", "next_observations"])
def test_hdf5_peaks_under_twice_its_arrays(tmp_path, dropped):
    rows = 400_000
    obs = np.random.default_rng(0).random((rows + 1, 17), np.float32)
    columns = {
        "observations": obs[:-1],
        "next_observations": obs[1:],
        "actions": obs[1:, :6],
        "rewards": obs[1:, 0],
        "terminals": np.zeros(rows, bool),
        "timeouts": np.arange(rows) % 1000 == 999,
    }
    columns = without(columns, dropped)
    path = write_table(tmp_path / "d.hdf5", columns)
    spaces = Spaces(gym.spaces.Box(0, 1, (17,)), gym.spaces.Box(0, 1, (6,)))
    tracemalloc.start()
    try:
        load(path, spaces=spaces, normalize_obs=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert obs.nbytes < peak < 2 * sum(values.nbytes for values in columns.values())


@pytest.mark.parametrize(
    ("usual", "name"),
    [
        ("timeouts", "truncateds"),
        ("timeouts", "TimeLimit.truncated"),
        ("timeouts", "time_outs"),
        ("timeouts", "timouts"),
        ("terminals", "terminateds"),
        ("terminals", "is_terminal"),
        ("next_observations", "new_obs"),
        ("next_observations", "obs_next"),
        ("next_observations", "next_obsrevations"),
    ],
)
def test_a_name_that_nearly_matches_is_a_warning_that_gives_the_right_one(tmp_path, caplog, usual, name):
    columns = table() | {"dones": table()["terminals"] | table()["timeouts"]}
    columns[name] = columns.pop(usual)
    load(write_table(tmp_path / "near.npz", columns), spaces=None)
    [warning] = caplog.messages
    assert f"column '{name}' is not read" in warning

    columns[warning.split("'")[-2]] = columns.pop(name)
    caplog.clear()
    assert_holds(load(write_table(tmp_path / "renamed.npz", columns)).train, table())
    assert caplog.messages == []


def test_other_columns_are_no_warning(tmp_path, caplog):
    others = dict.fromkeys(
        ["infos", "next_actions", "timestep", "terminal_observation", "states"], np.ones(12)
    )
    columns = without(table(), "terminals", "timeouts", "next_observations") | {
        "terminal": table()["terminals"]
    }
    load(write_table(tmp_path / "d.npz", columns | others), env=EnvConfig(max_episode_steps=9))
    assert caplog.messages == []


def test_a_key_that_a_wrapper_drops_may_hold_text(tmp_path, caplog):
    columns = without(table(), "observations", "next_observations")
    for name in ("observations", "next_observations"):
        columns |= {f"{name}/state": table()[name], f"{name}/mission": np.array(["go"] * 12)}
    spaces = Spaces(gym.spaces.Dict(state=OBSERVATION), ACTION)
    assert_holds(load(write_table(tmp_path / "d.npz", columns), spaces=spaces).train, table())
    assert "not shown observations/mission," in caplog.text


def test_a_file_of_another_kind_is_told_how_to_come_in(tmp_path):
    (tmp_path / "log.jsonl").write_text('{"obs": 0, "action": 1}')
    with pytest.raises(InputError, match="dataset=frame"):
        load(tmp_path / "log.jsonl")
