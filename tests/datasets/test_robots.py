"""LeRobot's folders and robomimic's files, laid out as those projects write them."""

import io
import json

import numpy as np
import pytest
from PIL import Image

import border_hydra
from border_hydra import machine
from border_hydra.config.agents import BcConfig
from border_hydra.config.run import ColumnsConfig
from border_hydra.errors import InputError
from tests.datasets import samples
from tests.training import tiny

av, pd = pytest.importorskip("av"), pytest.importorskip("pandas")

LENGTHS, FPS, CAMERA = (4, 6, 5), 10, "observation.images.top"
EPISODE = np.repeat(range(3), LENGTHS)
FRAME = np.concatenate([np.arange(n) for n in LENGTHS])
PICTURES = np.broadcast_to(
    np.uint8(np.c_[15 * np.arange(15), [40] * 15, [200] * 15])[:, None, None], (15, 16, 16, 3)
)


def written(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_video(path, pictures):
    with av.open(written(path), "w") as video:
        stream = video.add_stream("libx264", FPS, {"crf": "0"}, width=16, height=16)
        for picture in pictures:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(picture.copy())))
        video.mux(stream.encode())


def png(picture):
    Image.fromarray(picture).save(stream := io.BytesIO(), "png")
    return {"bytes": stream.getvalue(), "path": "frame.png"}


def write_lerobot(folder, version, kind="video", **more):
    rows = pd.DataFrame(
        {"episode_index": EPISODE, "frame_index": FRAME, "timestamp": np.float32(FRAME / FPS)} | more
    )
    rows["observation.state"], rows["action"] = (
        list(np.float32(np.c_[EPISODE, FRAME])),
        list(np.c_[FRAME, -EPISODE] / 8),
    )
    if kind == "image":
        rows[CAMERA] = list(map(png, PICTURES))
    if version == "v2.1":
        path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        for number, own in rows.groupby("episode_index"):
            own.to_parquet(
                written(folder / f"data/chunk-{number // 2:03}/episode_{number:06}.parquet"), index=False
            )
            name = path.format(episode_chunk=number // 2, video_key=CAMERA, episode_index=number)
            write_video(folder / name, PICTURES[own.index])
    else:
        path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        rows.to_parquet(written(folder / "data/chunk-000/file-000.parquet"))
        places = {"chunk_index": 0, "file_index": [0, 0, 1], "from_timestamp": [0, 0.4, 0]}
        episodes = pd.DataFrame(
            {"episode_index": range(3)} | {f"videos/{CAMERA}/{k}": v for k, v in places.items()}
        )
        episodes.to_parquet(written(folder / "meta/episodes/chunk-000/file-000.parquet"))
        for number, pictures in enumerate(np.split(PICTURES, [10])):
            write_video(folder / path.format(video_key=CAMERA, chunk_index=0, file_index=number), pictures)
    features = {name: {"dtype": "float32"} for name in rows} | {CAMERA: {"dtype": kind}}
    info = {"codebase_version": version, "fps": FPS, "total_frames": 15, "chunks_size": 2, "video_path": path}
    written(folder / "meta/info.json").write_text(json.dumps(info | {"features": features}))
    return folder


def load(path, **fields):
    return samples.load(path, spaces=None, **{"agent": BcConfig()} | fields)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize("kind", ["video", "image"])
def test_each_row_of_a_lerobot_folder_has_its_own_picture(tmp_path, version, kind):
    dataset = load(write_lerobot(tmp_path, version, kind))
    pictures, state = np.split(dataset.train.obs[:], [16 * 16 * 3], axis=1)
    np.testing.assert_allclose(pictures.reshape(PICTURES.shape), PICTURES, atol=4 if kind == "video" else 0)
    assert (state == np.c_[EPISODE, FRAME]).all() and (
        dataset.train.action == np.c_[FRAME, -EPISODE] / 8
    ).all()
    assert dataset.train.starts.tolist() == [0, 4, 10]


def test_a_lerobot_episode_terminates_if_it_ends_in_success(tmp_path):
    more = {"next.reward": 1.0 * FRAME, "next.success": FRAME >= 4, "next.done": FRAME >= 2}
    columns = ColumnsConfig(observations="observation.state")
    data = load(write_lerobot(tmp_path, "v3.0", **more), agent=None, columns=columns).train
    assert data.obs[data.terminated].tolist() == [[1, 5], [2, 4]]
    assert data.reward.tolist() == np.delete(FRAME, 3).tolist()


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"video_path": "../{video_key}.mp4"}, "which is not in its folder"),
        ({"video_path": "meta/info.json"}, "cannot be read as a video"),
        ({"video_path": f"videos/{CAMERA}/chunk-000/file-001.mp4"}, "has no frame at 0.5"),
        ({"total_frames": 16}, "holds 15 frames"),
        ({"codebase_version": "v1.6"}, "version v1.6"),
        ({"features": 3}, "cannot be read as a LeRobot dataset"),
    ],
)
def test_a_damaged_lerobot_folder_is_refused(tmp_path, info, message):
    file = write_lerobot(tmp_path, "v3.0") / "meta/info.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | info))
    with pytest.raises(InputError, match=message):
        load(tmp_path)


def write_robomimic(path):
    """The first demo fails, the second succeeds for three steps, and the third leaves success again."""
    columns = {}
    for number, successes in ((2, [0, 0, 0, 0]), (9, [0, 0, 0, 1, 1, 1]), (10, [0, 1, 1, 0, 0])):
        rows = np.flatnonzero(len(columns) // 8 == EPISODE)
        own = {
            "actions": np.c_[rows / 16],
            "rewards": successes,
            "dones": [*successes[:-1], 1],
            "states": rows,
        }
        for name, at in (("obs", rows), ("next_obs", np.append(rows[1:], 0))):
            own |= {f"{name}/camera": PICTURES[at], f"{name}/place": np.c_[at, at] * 1.0}
        columns |= {f"data/demo_{number}/{name}": values for name, values in own.items()}
    return samples.write_table(path, columns)


def test_robomimics_dones_do_not_mark_episodes(tmp_path):
    data = load(write_robomimic(tmp_path / "image.hdf5"), agent=None).train
    assert (np.flatnonzero(data.truncated).tolist(), np.flatnonzero(data.terminated).tolist()) == (
        [3, 9, 14],
        [9],
    )
    assert (data.obs[:][:, :-2].reshape(PICTURES.shape) == PICTURES).all()
    assert data.next_obs[:][:, -1].tolist() == [1, 2, 3, 0, 5, 6, 7, 8, 9, 0, 11, 12, 13, 14, 0]
    chosen = load(tmp_path / "image.hdf5", columns=ColumnsConfig(observations="obs/place"))
    assert chosen.train.next_obs[:][:4, 0].tolist() == [1, 2, 3, 0]


@pytest.mark.parametrize(
    "write", [write_robomimic, lambda path: write_lerobot(path, "v3.0")], ids=["mimic", "le"]
)
def test_pictures_are_stored_once_as_bytes_and_train_alike_from_disk(write, tmp_path, monkeypatch):
    given = (
        "agent=flow_bc",
        "agent.chunk=2",
        "trainer.max_opts=3",
        f"dataset.source={write(tmp_path / 'data')}",
    )
    in_memory = tiny.train(tmp_path / "memory", *given, "network.image_features=4").run_dir
    monkeypatch.setattr(machine, "available_bytes", lambda: 1000)
    monkeypatch.setenv("BORDER_HYDRA_CACHE_DIR", str(tmp_path / "cache"))
    assert tiny.weights(
        tiny.train(tmp_path / "disk", *given, "network.image_features=4").run_dir
    ) == tiny.weights(in_memory)
    policy = border_hydra.load_policy(in_memory)
    store = samples.load(tmp_path / "data", spaces=policy.spaces, agent=BcConfig()).train.obs.store
    assert store.on_disk and store.nbytes <= (15 + 3) * (16 * 16 * 3 + 2 * 4)
    assert not list((tmp_path / "cache").iterdir())
    keys = list(policy.spaces.observation)
    assert policy({keys[0]: PICTURES[0], keys[1]: np.zeros(2)}).shape == policy.spaces.action.shape
