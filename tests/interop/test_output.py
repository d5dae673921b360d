import errno

import pytest

from border_hydra.errors import InputError
from border_hydra.interop.output import new_files, new_folder


@pytest.mark.parametrize("opener", [new_files, new_folder])
def test_a_failed_write_leaves_nothing(tmp_path, opener):
    with pytest.raises(InputError, match="No space"), opener(tmp_path / "out") as staging:
        (staging / "out").write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("opener", [new_files, new_folder])
def test_what_appeared_meanwhile_is_kept(tmp_path, opener):
    with pytest.raises(InputError, match="already exists"), opener(tmp_path / "out") as staging:
        (staging / "out").write_text("ours")
        (tmp_path / "out").write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_an_empty_folder_is_filled_in_place(tmp_path):
    inode = tmp_path.stat().st_ino
    with new_folder(tmp_path) as staging:
        (staging / "file").touch()
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
    assert tmp_path.stat().st_ino == inode


def test_a_file_in_the_way_of_the_parent_is_an_input_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write in"), new_folder(tmp_path / "file/out"):
        pass
