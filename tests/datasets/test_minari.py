import json
import sys

import gymnasium as gym
import h5py
import numpy as np
import pytest

from border_hydra.datasets.load import describe_dataset
from border_hydra.envs.build import make_env
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from tests.datasets.samples import (
    ACTION,
    OBSERVATION,
    assert_holds,
    config,
    episodes,
    load,
    table,
    write_minari,
)

FORMATS = ["hdf5", "arrow", "parquet"]


def edit_metadata(folder, *dropped, **fields):
    path = folder / "data" / "metadata.json"
    metadata = json.loads(path.read_text()) | fields
    path.write_text(json.dumps({key: value for key, value in metadata.items() if key not in dropped}))


@pytest.mark.parametrize("data_format", FORMATS)
def test_each_storage_format(tmp_path, data_format):
    folder = write_minari(tmp_path / "d", data_format=data_format)
    assert_holds(load(folder).train, table())
    assert_holds(load(folder / "data", spaces=None).train, table())


def test_by_id(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    write_minari(tmp_path / "lab" / "sample-v0")
    assert_holds(load("lab/sample-v0").train, table())
    with pytest.raises(InputError, match=r"Did you mean lab/sample-v0\?.*minari download lab/simple-v0"):
        load("lab/simple-v0")


def test_metadata_saved_by_an_editor(tmp_path):
    path = write_minari(tmp_path / "d") / "data" / "metadata.json"
    text = json.dumps(json.loads(path.read_text()) | {"description": "é"}, indent=1, ensure_ascii=False)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert_holds(load(tmp_path / "d").train, table())


def test_an_unflagged_last_step_still_ends_its_episode(tmp_path):
    played = episodes()
    played[0]["truncations"][:] = False
    assert_holds(load(write_minari(tmp_path / "d", played)).train, table())


@pytest.mark.parametrize("data_format", FORMATS[:2])
def test_nested_observations_in_another_key_order(tmp_path, data_format):
    box = gym.spaces.Box(-9, 9, (1,))
    parts = [("z", gym.spaces.Tuple([box, box])), ("a", box)]
    played = episodes()
    for episode in played:
        obs = episode["observations"]
        episode["observations"] = {"z": (obs[:, 1:2], obs[:, 2:]), "a": obs[:, :1]}
    folder = write_minari(tmp_path / "d", played, gym.spaces.Dict(parts), data_format=data_format)
    for order in (parts, parts[::-1]):
        assert_holds(load(folder, spaces=Spaces(gym.spaces.Dict(order), ACTION)).train, table())


@pytest.mark.parametrize("jpeg", [False, True])
def test_images_are_exact_or_come_with_a_warning(tmp_path, caplog, jpeg):
    frames = np.random.default_rng(0).integers(0, 256, (5, 32, 40, 3), np.uint8)
    played = [episodes()[0] | {"observations": frames}]
    space = gym.spaces.Box(0, 255, (32, 40, 3), np.uint8)
    data = load(write_minari(tmp_path / "d", played, space, jpeg_encoding=jpeg), spaces=None).train
    assert (data.next_obs[:].shape, data.next_obs[:].dtype) == ((4, 3, 32, 40), np.uint8)
    assert np.array_equal(data.next_obs, frames[1:].transpose(0, 3, 1, 2)) != jpeg
    assert ("JPEG" in caplog.text) == jpeg


def test_refusals_name_the_episode(tmp_path):
    played = episodes()
    played[2]["observations"][3, 1] = np.nan
    with pytest.raises(InputError, match="episode 2: column 'observations', row 3 is empty or nan"):
        load(write_minari(tmp_path / "nan", played))
    played[1]["observations"] = played[1]["observations"][:-1]
    with pytest.raises(InputError, match=r"episode 1: column 'observations' has 3 rows, .* needs 4"):
        load(write_minari(tmp_path / "short", played))
    with pytest.raises(InputError, match="has no rows"):
        load(write_minari(tmp_path / "empty", []))


def test_damage_is_refused(tmp_path):
    folder = write_minari(tmp_path / "d")
    edit_metadata(folder, total_steps=13)
    with pytest.raises(InputError, match="states 13 steps, but Minari reads 12"):
        load(folder)
    for name in ("main_data.hdf5", "metadata.json"):
        (folder / "data" / name).write_text("{")
        with pytest.raises(InputError, match="cannot be read as a Minari dataset"):
            load(folder)


def test_the_spec_becomes_an_env_config(tmp_path):
    env = gym.make("Pendulum-v1", g=3.0, max_episode_steps=7, render_mode="rgb_array")
    env = gym.wrappers.ClipReward(env, -0.5, 0.0)
    info = describe_dataset(config(write_minari(tmp_path / "d", env_spec=env.spec)), trust=False)
    assert (info.env.id, info.env.kwargs, info.env.max_episode_steps) == ("Pendulum-v1", {"g": 3.0}, 7)
    assert info.spaces.obs_shape == (3,)

    rebuilt = make_env(info.env, training=True)
    for each in (env, rebuilt):
        each.reset(seed=0)
    for _ in range(7):
        np.testing.assert_equal(rebuilt.step(np.ones(1, "f"))[:4], env.step(np.ones(1, "f"))[:4])


def test_the_evaluation_spec_is_preferred(tmp_path):
    metadata = {"eval_env_spec": gym.make("Pendulum-v1", g=1.0).spec.to_json()}
    folder = write_minari(tmp_path / "d", env_spec=gym.spec("Pendulum-v1"), metadata=metadata)
    assert describe_dataset(config(folder), trust=False).env.kwargs == {"g": 1.0}


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    (tmp_path / "lab_swing.py").write_text(
        "import gymnasium as gym\n"
        "from gymnasium.envs.classic_control import PendulumEnv as Swing\n"
        "gym.register('LabSwing-v0', 'lab_swing:Swing')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield "lab_swing"
    sys.modules.pop("lab_swing", None)
    gym.registry.pop("LabSwing-v0", None)


PENDULUM = json.loads(gym.spec("Pendulum-v1").to_json())
OWN_ENV = PENDULUM | {"id": "LabSwing-v0", "entry_point": "lab_swing:Swing"}
OWN_WRAPPER = {"name": "Swing", "entry_point": "lab_swing:Swing", "kwargs": {}}


@pytest.mark.parametrize(
    "metadata",
    [
        {"env_spec": json.dumps(OWN_ENV)},
        {"env_spec": json.dumps(PENDULUM | {"entry_point": "lab_swing:Swing"})},
        {"env_spec": json.dumps(PENDULUM | {"id": "lab_swing:LabSwing-v0"})},
        {"env_spec": json.dumps(PENDULUM | {"additional_wrappers": [OWN_WRAPPER]})},
        {"border_hydra_env": {"id": "lab_swing:LabSwing-v0"}},
    ],
)
def test_foreign_code_needs_trust_and_is_not_imported(tmp_path, own_module, metadata):
    folder = write_minari(tmp_path / "d", metadata=metadata)
    edit_metadata(folder, "observation_space", "action_space")  # Minari would build the environment for these
    with pytest.raises(InputError, match=r"(?s)lab_swing.*--trust"):
        describe_dataset(config(folder), trust=False)
    assert describe_dataset(config(folder), trust=False, want_env=False).env is None
    assert_holds(load(folder).train, table())
    assert own_module not in sys.modules


def test_a_trusted_entry_point_can_be_built(tmp_path, own_module):
    folder = write_minari(tmp_path / "d", metadata={"env_spec": json.dumps(OWN_ENV)})
    env = make_env(describe_dataset(config(folder), trust=True).env)
    assert env.spec.entry_point == "lab_swing:Swing"


def test_an_arrow_episode_that_minari_would_garble_is_refused(tmp_path):
    longest = episodes((32_767, 3))
    assert_holds(load(write_minari(tmp_path / "a", longest, data_format="arrow")).train, table(longest))
    with pytest.raises(InputError, match="HDF5 format"):
        load(write_minari(tmp_path / "b", episodes((40_000, 3)), data_format="arrow"))


@pytest.mark.parametrize("data_format", FORMATS[:2])
@pytest.mark.parametrize("jpeg", [False, True])
def test_images_from_releases_that_did_not_record_their_encoding(tmp_path, caplog, data_format, jpeg):
    frames = np.full((5, 32, 40, 3), 40, np.uint8) * np.arange(5, dtype=np.uint8)[:, None, None, None]
    played, space = [episodes()[0] | {"observations": frames}], gym.spaces.Box(0, 255, (32, 40, 3), np.uint8)
    folder = write_minari(tmp_path / "d", played, space, data_format=data_format, jpeg_encoding=jpeg)
    edit_metadata(folder, "jpeg_encoding", minari_version="0.5.3")
    data = load(folder, spaces=None).train
    np.testing.assert_allclose(data.next_obs, frames[1:].transpose(0, 3, 1, 2), atol=int(jpeg))
    assert ("JPEG" in caplog.text) == jpeg


def as_minari_04(folder):
    """It kept the metadata in the HDF5 file, with a range for the version."""
    path = folder / "data" / "metadata.json"
    metadata = json.loads(path.read_text()) | {"minari_version": "~=0.4"}
    path.unlink()
    with h5py.File(folder / "data" / "main_data.hdf5", "a") as file:
        file.attrs.update({k: v for k, v in metadata.items() if k not in ("data_format", "jpeg_encoding")})
    return folder


def test_a_dataset_of_minari_04(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    metadata = {"ref_min_score": -3.0, "ref_max_score": 5.0}
    as_minari_04(write_minari(tmp_path / "old-v0", env_spec=gym.spec("Pendulum-v1"), metadata=metadata))
    for source in ("old-v0", tmp_path / "old-v0", tmp_path / "old-v0/data/main_data.hdf5"):
        assert_holds(load(source, spaces=None).train, table())
        info = describe_dataset(config(source), trust=False)
        assert (info.env.id, info.reference) == ("Pendulum-v1", (-3, 5))


def test_wrappers_as_gymnasium_029_named_them(tmp_path):
    old = {
        "record_episode_statistics:RecordEpisodeStatistics": {"deque_size": 100},
        "record_video:RecordVideo": None,
        "frame_stack:FrameStack": {"num_stack": 2, "lz4_compress": False},
        "flatten_observation:FlattenObservation": {},
    }
    wrappers = [
        {"entry_point": f"gymnasium.wrappers.{name}", "kwargs": kwargs} for name, kwargs in old.items()
    ]
    spec = PENDULUM | {"additional_wrappers": wrappers, "autoreset": False, "apply_api_compatibility": False}
    folder = write_minari(tmp_path / "d", metadata={"env_spec": json.dumps(spec)})
    env = make_env(describe_dataset(config(folder), trust=False).env)
    np.testing.assert_array_equal(env.reset(seed=0)[0], np.tile(gym.make("Pendulum-v1").reset(seed=0)[0], 2))


@pytest.mark.parametrize("data_format", FORMATS[:2])
def test_keys_that_a_wrapper_drops_are_left_out_and_named(tmp_path, caplog, data_format):
    recorded = gym.spaces.Dict(state=OBSERVATION, mission=gym.spaces.Text(9), clock=gym.spaces.Discrete(9))
    played = episodes()
    for episode in played:
        rows = len(state := episode["observations"])
        episode["observations"] = {"state": state, "mission": ["go"] * rows, "clock": np.arange(rows)}
    folder = write_minari(tmp_path / "d", played, recorded, data_format=data_format)
    for shown in (gym.spaces.Dict(state=OBSERVATION), OBSERVATION):
        caplog.clear()
        assert_holds(load(folder, spaces=Spaces(shown, ACTION)).train, table())
        assert caplog.text.count("not shown observations/clock, observations/mission,") == 1
    assert load(folder, spaces=None).train.obs[:].shape == (
        12,
        9 + 3,
    )  # with no environment, only the text goes
    with pytest.raises(InputError, match=r"the environment has the keys \['goal', 'state'\]"):
        load(folder, spaces=Spaces(gym.spaces.Dict(state=OBSERVATION, goal=OBSERVATION), ACTION))
