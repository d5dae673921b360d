import numpy as np
import pytest
from safetensors.numpy import load_file

from border_hydra.runs.atomic import replace_folder
from border_hydra.runs.state_file import DamagedFileError, read_state, write_state

STATE = {
    "rng": np.random.default_rng(0).bit_generator.state,
    "list": [1, 0.1, None, "text", float("inf"), np.array([True, False, True])],
    "arrays": {
        "strided": np.arange(12, dtype=np.float32).reshape(3, 4).T,
        "empty": np.zeros((0, 3), np.int64),
        "scalar": np.array(2.5),
    },
}


def test_a_state_comes_back_whole_and_is_a_safetensors_file(tmp_path):
    write_state(tmp_path / "state", STATE)
    np.testing.assert_equal(read_state(tmp_path / "state"), STATE)
    theirs = {name.rpartition("/")[2]: array for name, array in load_file(tmp_path / "state").items()}
    np.testing.assert_array_equal(theirs["strided"], STATE["arrays"]["strided"], strict=True)


def test_any_changed_byte_or_cut_is_noticed(tmp_path):
    write_state(tmp_path / "state", STATE)
    data = (tmp_path / "state").read_bytes()
    for at in [0, len(data) - 1, *np.random.default_rng(0).integers(len(data), size=40)]:
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]):
            (tmp_path / "damaged").write_bytes(damaged)
            with pytest.raises(DamagedFileError):
                read_state(tmp_path / "damaged")


def test_an_object_is_refused_by_its_place(tmp_path):
    with pytest.raises(TypeError, match="object at /a/0"):
        write_state(tmp_path / "state", {"a": [object()]})


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    def save(text, fail=False):
        def write(folder):
            (folder / "actor").write_text(text)
            if fail:
                raise OSError("full")
            (folder / "critic").write_text(text)

        replace_folder(tmp_path / "best", write, {"actor", "critic"})

    save("first"), save("second")
    with pytest.raises(OSError, match="full"):
        save("third", fail=True)
    assert [file.read_text() for file in tmp_path.rglob("*") if file.is_file()] == ["second", "second"]
