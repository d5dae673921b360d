"""A new file format needs a reader and a line in `FORMATS`, as `formats/registry.py` says."""

import json
import zipfile

import pytest

from border_hydra.datasets.formats import registry
from border_hydra.datasets.formats.in_memory import table_from_columns
from border_hydra.datasets.formats.registry import Format
from border_hydra.envs.spaces.labels import Labels
from border_hydra.errors import InputError
from tests.datasets import samples

ROWS = [
    {"obs": [1.0, 2.0], "action": "left", "reward": 0.5, "terminated": False},
    {"obs": [3.0, 4.0], "action": "right", "reward": 1.5, "terminated": True},
]


def read_jsonl(path):
    rows = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    return table_from_columns(path, {name: [row[name] for row in rows] for name in rows[0]})


def read_zipped(path):
    return table_from_columns(path, json.loads(zipfile.Path(path, "columns.json").read_text()))


def write(path, rows=ROWS):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture(autouse=True)
def formats(monkeypatch):
    added = [Format("JSONL", read_jsonl, (".jsonl",)), Format("ZIP", read_zipped, (".zip",), (b"PK",))]
    monkeypatch.setattr(registry, "FORMATS", [*registry.FORMATS, *added])


def test_a_file_and_a_folder_are_read(tmp_path):
    dataset = samples.load(write(tmp_path / "a.jsonl"), spaces=None)
    assert dataset.spaces.action == Labels(["left", "right"])
    assert dataset.train.obs[:].tolist() == [[1, 2], [3, 4]]
    assert dataset.train.terminated.tolist() == [False, True]
    write(tmp_path / "b.jsonl", ROWS[1:])
    assert samples.load(tmp_path, spaces=None).train.reward.tolist() == [0.5, 1.5, 1.5]


def test_the_suffix_decides_between_formats_that_begin_alike(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("columns.json", json.dumps({name: [row[name] for row in ROWS] for name in ROWS[0]}))
    assert samples.load(tmp_path / "a.zip", spaces=None).train.reward.tolist() == [0.5, 1.5]


def test_messages_know_the_new_format(tmp_path):
    with pytest.raises(InputError, match=r"a\.jsonl: column 'reward', row 1 .*has no value"):
        samples.load(write(tmp_path / "a.jsonl", [ROWS[0], ROWS[1] | {"reward": None}]), spaces=None)
    with pytest.raises(InputError, match=r"is not CSV, .*, JSONL or ZIP"):
        samples.load(write(tmp_path / "a.xlsx"), spaces=None)


def test_columns_of_unequal_length_are_refused(tmp_path):
    with pytest.raises(InputError, match="column 'reward' has 1 rows, but others have 2"):
        table_from_columns(tmp_path, {"obs": [1, 2], "reward": [1]})
