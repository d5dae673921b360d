import random

import pytest
import yaml

from border_hydra.config.yaml_file import MAX_BYTES, MAX_DEPTH, MAX_VALUES, dump_yaml, read_yaml
from border_hydra.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "file.yaml").write_bytes(text.encode(encoding))
        return read_yaml(tmp_path / "file.yaml")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(read, encoding, newline):
    text = "---\n# rate\nlr: 1e-4 # small\nname: é\nunset: ~\n".replace("\n", newline)
    assert read(text, encoding) == {"lr": 0.0001, "name": "é", "unset": None}


def test_plain_scalars_follow_yaml_1_2(read):
    values = read("[off, no, true, 010, 1:30, 2024-01-02, .5, -1E3, 18446744073709551615, '${a:b}']")
    assert values == ["off", "no", True, 10, "1:30", "2024-01-02", 0.5, -1000.0, 2**64 - 1, "${a:b}"]


def test_tags_read_as_maps_of_one_key(read):
    text = "a: !Adam\n  lr: 3e-4\nb: !Auto [-1, 0.1]\nc: !Cuda 0\nd: !Name '0'\n"
    expected = {"a": {"Adam": {"lr": 3e-4}}, "b": {"Auto": [-1, 0.1]}, "c": {"Cuda": 0}, "d": {"Name": "0"}}
    assert read(text) == expected


def test_aliases_and_merges_work(read):
    assert read("a: &x {p: 1, q: 2}\nb: {<<: *x, q: 3}\n")["b"] == {"p": 1, "q": 3}


def test_python_tags_are_refused_and_not_run(read, tmp_path):
    with pytest.raises(InputError, match="line 1"):
        read(f"a: !!python/object/apply:os.mkdir ['{tmp_path}/made']")
    assert not (tmp_path / "made").exists()


LAUGHS = "l0: &l0 [x]\n" + "".join(f"l{i + 1}: &l{i + 1} [{f'*l{i},' * 9}]\n" for i in range(12))
CHAIN = "l0: &l0 [x]\n" + "".join(f"l{i + 1}: &l{i + 1} [*l{i}]\n" for i in range(MAX_DEPTH))
REFUSED = {
    "line 3: duplicate key lr, first set on line 2": "a:\n  lr: 1\n  lr: 2\n",
    "file.yaml, line 2": "a: 1\n  b: 2\n",
    "larger than the limit": "#" * (MAX_BYTES + 1),
    "line 1: nested deeper": "[" * 100 + "]" * 100,
    "nest": "[" * 100_000,  # libyaml may stop this one first, in its own words
    f"nested deeper than the limit of {MAX_DEPTH}": CHAIN,
    f"limit of {MAX_VALUES:,} values": LAUGHS,
    f"{MAX_BYTES:,} characters": f"a: &a {'x' * 100_000}\nb: [{'*a,' * 20}]",
    "contains itself": "a: &a [*a]",
    "not valid YAML": "a: \x00",
    "unhashable key": "? [a]\n: 1",
}


@pytest.mark.parametrize("expected", REFUSED)
def test_bad_and_oversized_files_are_refused(read, expected):
    with pytest.raises(InputError, match=expected):
        read(REFUSED[expected])


def test_the_depth_limit_is_exact(read):
    assert str(read("[" * MAX_DEPTH + "1" + "]" * MAX_DEPTH)).count("[") == MAX_DEPTH
    with pytest.raises(InputError, match="nested deeper"):
        read("[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1))


def test_what_is_not_a_text_file_is_refused(read, tmp_path):
    with pytest.raises(InputError, match="not UTF-8"):
        read("name: é", "latin-1")
    with pytest.raises(InputError, match="does not exist"):
        read_yaml(tmp_path / "absent.yaml")
    with pytest.raises(InputError, match="is not a file"):
        read_yaml(tmp_path)


def test_what_is_written_reads_back_the_same_here_and_in_pyyaml(read):
    rng = random.Random(0)
    texts = ["1e5", "off", "null", "", "~", "09", "<<", "${x}", "1:30"]
    texts += ["".join(rng.choices("01e._-+: #é\n'", k=rng.randint(1, 5))) for _ in range(500)]
    data = {"texts": texts, "numbers": [1e-8, 1e22, -3, float("inf"), None, False], "empty": {}}
    assert read(dump_yaml(data)) == data
    assert yaml.safe_load(dump_yaml(data)) == data


@pytest.mark.parametrize(("indent", "name"), [("\t", "tab"), ("\xa0\xa0", "no-break space")])
def test_an_invisible_character_that_breaks_the_file_is_named(read, indent, name):
    with pytest.raises(InputError, match=f"line 3.*Replace the {name}"):
        read(f"a:\n  b: 1\n {indent}c: 2\n")
