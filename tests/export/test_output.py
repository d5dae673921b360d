import errno
import subprocess
import sys

import pytest

from border_hydra.errors import InputError
from border_hydra.export.output import new_files, new_folder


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


def test_a_failure_takes_back_the_parents_that_it_made_and_keeps_its_own_cause(tmp_path):
    with pytest.raises(ConnectionError, match="simulator"), new_folder(tmp_path / "a/b/out"):
        raise ConnectionError(errno.ECONNRESET, "the simulator went away")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("existed", [False, True])
def test_a_killed_write_shows_nothing_and_is_not_in_the_way(tmp_path, existed):
    out = tmp_path / "out"
    if existed:
        out.mkdir()
    script = (
        "import os, pathlib, sys; from border_hydra.export.output import new_folder\n"
        "with new_folder(pathlib.Path(sys.argv[1])) as staging: (staging / 'half').touch(); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, out]).returncode == 9
    assert not list(out.glob("[!.]*"))
    with new_folder(out) as staging:
        (staging / "whole").touch()
    assert [path.name for path in out.glob("[!.]*")] == ["whole"]
