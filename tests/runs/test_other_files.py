"""Someone else's files reach none of ours, and no command removes a file that it did not write."""

import shutil

import h5py
import numpy as np
import pytest
import yaml

import border_hydra
from border_hydra.commands.main import main
from border_hydra.config.trust import needs_trust
from border_hydra.errors import InputError
from border_hydra.runs.atomic import replace_folder
from tests.report.made_up import write_group
from tests.training.tiny import DQN, overrides, train


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), *DQN, "trainer.max_opts=2").run_dir


@pytest.fixture
def run(made, tmp_path):
    return shutil.copytree(made, tmp_path / "run")


@pytest.mark.parametrize(
    ("section", "harmless"),
    [
        ("env: {wrappers: [{_target_: gymnasium.wrappers.RecordVideo, video_folder: videos}]}", False),
        ("env: {wrappers: [{_target_: minari.DataCollector}]}", False),
        ("env: {kwargs: {xml_file: /etc/model.xml}}", False),
        ("env: {kwargs: {config: {other_vehicles_type: os.system}}}", False),
        ("logger: {tracking_uri: 'sqlite:////elsewhere/store.db'}", False),
        ("lightning: {plugins: anything}", False),
        (
            "env: {wrappers: [{_target_: gymnasium.wrappers.FilterObservation, filter_keys: "
            "[desired_goal]}]}",
            True,
        ),
        ("env: {kwargs: {xml_file: hopper.xml, map_name: 8x8, g: 9.8, desc: [SF, HG]}}", True),
        ("lightning: {max_time: '00:00:10:00', logger: false}", True),
    ],
)
def test_only_what_is_known_to_be_harmless_needs_no_trust(section, harmless):
    assert needs_trust(yaml.safe_load(section)) != harmless


@pytest.mark.parametrize("name", ["metrics.jsonl", ".summary.json.partial"])
def test_a_resume_does_not_write_through_a_link(name, run, tmp_path):
    (mine := tmp_path / "mine").write_text("mine")
    (run / name).unlink(missing_ok=True)
    (run / name).symlink_to(mine)
    with pytest.raises(InputError, match="outside its folder"):
        border_hydra.resume(run, "trainer.max_opts=4")
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_an_hdf5_file_reads_another_only_with_trust(kind, tmp_path):
    private = np.random.default_rng(0).random((20, 3), np.float32)
    private.tofile(tmp_path / "private.bin")
    with h5py.File(tmp_path / "private.h5", "w") as file:
        file["numbers"] = private
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["actions"], file["rewards"], file["terminals"] = (
            np.arange(20) % 2,
            np.ones(20),
            np.ones(20, bool),
        )
        if kind == "link":
            file["observations"] = h5py.ExternalLink(str(tmp_path / "private.h5"), "numbers")
        elif kind == "storage":
            file.create_dataset(
                "observations", (20, 3), "f4", external=[(str(tmp_path / "private.bin"), 0, 240)]
            )
        else:
            layout = h5py.VirtualLayout((20, 3), "f4")
            layout[:] = h5py.VirtualSource(str(tmp_path / "private.h5"), "numbers", (20, 3))
            file.create_virtual_dataset("observations", layout)
    given = overrides(
        "agent=bc",
        f"dataset.source={tmp_path}/data.h5",
        "trainer.max_opts=1",
        f"hydra.run.dir={tmp_path}/run",
    )
    with pytest.raises(InputError, match="takes observations from another file"):
        border_hydra.train(given)
    assert border_hydra.train(given, trust=True).status == "finished"


def test_saves_keep_what_else_lies_among_the_weights(run):
    mine = [run / "last/mine.pt", run / "last/shipped/policy.py", run / "best/notes/why.txt"]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    assert border_hydra.resume(run, "trainer.max_opts=4").opt_steps == 4  # which takes back best/, too
    assert [path.read_text() for path in mine] == ["mine"] * 3


def test_they_are_brought_back_after_a_kill_in_the_middle_of_a_save(tmp_path):
    for folder, name in (("last", "own"), (".last.partial", "own"), (".last.partial", "mine")):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / name).write_text(folder)
    replace_folder(tmp_path / "last", lambda new: (new / "own").write_text("new"), ["own"])
    assert {path.name: path.read_text() for path in tmp_path.glob("*/*")} == {
        "own": "new",
        "mine": ".last.partial",
    }


@pytest.mark.parametrize("words", [["hydra.run.dir={}/last/tuned"], ["-m", "hydra.sweep.dir={}/best/tuned"]])
def test_no_run_is_placed_where_another_saves(words, run, capsys):
    assert main([*overrides(*DQN), *(word.format(run) for word in words)]) == 2
    assert "Choose a folder outside it" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "words"), [("spaces.json", []), ("base.yaml", ["-m"]), ("jobs/0.json", ["-m"])]
)
def test_a_new_run_or_sweep_overwrites_nothing(name, words, tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / name).write_text("mine")
    assert main([*words, *overrides(*DQN), f"hydra.{'sweep' if words else 'run'}.dir={tmp_path}"]) == 2
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.slow
def test_a_report_replaces_only_what_a_report_wrote(tmp_path):
    def report(*folders):
        return main(["report", *(str(tmp_path / name) for name in folders), "--out", str(out)])

    out = tmp_path / "out"
    write_group(tmp_path / "a", [1, 2])
    write_group(tmp_path / "b", [3, 4], {"optimizer.lr": 0.1, "env.id": "Acrobot-v1"})
    assert report("a", "b") == 0 and list(out.glob("figures/ranking2_*"))
    (out / "figures/mine.svg").write_text("mine")
    assert report("a") == 0 and not list(out.glob("figures/ranking2_*"))
    (out / "paper/paper.tex").write_text("edited")
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    assert report("b") == 2 and out / "figures/mine.svg" in before
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before
