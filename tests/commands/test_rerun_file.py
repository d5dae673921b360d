"""`rerun` on a config file that has come without its run folder."""

import shutil
from pathlib import Path

import pytest

from border_hydra.commands.main import main
from border_hydra.config.yaml_file import dump_yaml, read_yaml
from tests.training import tiny

FIXTURES = Path(__file__).parents[1] / "fixtures"
SAC = tiny.overrides(*tiny.SAC, "trainer.max_opts=3")


@pytest.fixture(autouse=True)
def inbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("inbox").mkdir()


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    folder = tmp_path_factory.mktemp("theirs")
    data = tiny.write_dataset(folder / "data.npz", 0)
    scores = ("dataset.ref_min_score=-1600", "dataset.ref_max_score=0")
    given = ("agent=bc", "env.id=Pendulum-v1", f"dataset.source={data}", "trainer.max_opts=3", *scores)
    assert tiny.train(folder / "run", *given).status == "finished"
    return folder


def send(offline, source):
    raw = read_yaml(offline / "run" / "config.yaml")
    raw["dataset"]["source"] = source
    Path("inbox/bc.yaml").write_text(dump_yaml(raw))
    return ["rerun", "inbox/bc.yaml"]


def rerun(*arguments, to="new"):
    assert main(["rerun", *map(str, arguments), f"hydra.run.dir={to}"]) == 0
    return tiny.weights(Path(to))


@pytest.mark.slow
def test_a_saved_or_printed_config_repeats_the_run_under_any_name(capsys):
    assert main([*SAC, "hydra.run.dir=first"]) == 0
    expected = tiny.weights(Path("first"))
    assert rerun(shutil.copy("first/config.yaml", "inbox/from Ada (1).txt")) == expected
    assert rerun("first/config.yaml", to="in place") == expected

    capsys.readouterr()
    assert main([*SAC, "--cfg", "all"]) == 0
    Path("inbox/config.yaml").write_text(printed := capsys.readouterr().out)
    assert "format_version" not in printed
    assert rerun("inbox/config.yaml", to="printed") == expected
    assert read_yaml("printed/config.yaml")["env"] == read_yaml("first/config.yaml")["env"]

    assert main(["rerun", "inbox/config.yaml", "-m", "seed=0,1", "hydra.sweep.dir=sweep"]) == 0
    assert tiny.weights(Path("sweep/0")) == expected != tiny.weights(Path("sweep/1"))


@pytest.mark.parametrize("run", ["format-1/sac-scaled", "format-2/dqn", "format-5/dqn"])
def test_an_earlier_format_trains_as_its_folder_does(run):
    file = shutil.copy(FIXTURES / run / "config.yaml", "inbox/old.yml")
    assert rerun(file) == rerun(FIXTURES / run, to="from folder")
    assert read_yaml("new/config.yaml") == read_yaml("from folder/config.yaml")


def test_code_that_the_file_names_needs_trust(capsys):
    assert main([*SAC, tiny.INTERRUPT, "--cfg", "job"]) == 0
    Path("inbox/theirs.yaml").write_text(capsys.readouterr().out)
    assert main(["rerun", "inbox/theirs.yaml"]) == 2
    message = capsys.readouterr().err
    assert "inbox/theirs.yaml names tests.training.tiny.Interrupt" in message and "--trust" in message
    rerun("inbox/theirs.yaml", "--trust")


def test_a_relative_path_is_found_beside_the_file_or_here_but_not_in_both(offline, tmp_path, capsys):
    command, expected = send(offline, "data.npz"), tiny.weights(offline / "run")
    assert main(command) == 2
    assert "dataset.source=data.npz, which is neither beside that file nor" in capsys.readouterr().err
    shutil.copy(offline / "data.npz", "inbox")
    assert rerun(command[1]) == expected
    assert read_yaml("new/config.yaml")["dataset"]["source"] == str(tmp_path / "inbox/data.npz")
    shutil.copy(offline / "data.npz", ".")
    assert main(command) == 2
    assert f"{tmp_path}/inbox/data.npz or {tmp_path}/data.npz" in capsys.readouterr().err
    assert rerun(command[1], "dataset.source=data.npz", to="settled") == expected
    Path("inbox/data.npz").unlink()
    assert rerun(command[1], to="here") == expected


@pytest.mark.parametrize("source", ["/home/ada/logs/data.npz", r"C:\logs\data.npz"])
def test_a_path_of_the_senders_machine_says_how_to_give_the_copy(offline, source, capsys):
    command = send(offline, source)
    assert main(command) == 2
    assert "is not on this machine. Get a copy, and add dataset.source=PATH" in capsys.readouterr().err
    shutil.copy(offline / "data.npz", "inbox")
    assert main(command) == 2
    advice = capsys.readouterr().err.split()[-1]
    assert advice == "dataset.source=inbox/data.npz"
    assert rerun(command[1], advice) == tiny.weights(offline / "run")
    assert read_yaml("new/config.yaml")["dataset"]["ref_min_score"] == -1600


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "inbox/c.yaml does not exist"),
        ("", "no `agent` section"),
        ("- 1", "no `agent` section"),
        ("defaults:\n- override /agent: sac", "experiment=c"),
        ("format_version: 99\nagent: {kind: dqn}", "Upgrade border-hydra"),
        ("agent: {kind: sac, policy_delay: '${.n_updates_per_opt}'}", "--cfg job --resolve"),
        ("agent: {kind: dqn}\ninit: {run: /home/ada/teacher}", "add init.run=PATH"),
        ("agent: {kind: dqn}\nenv: 3", "env"),
    ],
)
def test_what_is_no_whole_config_is_refused(text, message, capsys):
    if text is not None:
        Path("inbox/c.yaml").write_text(text)
    assert main(["rerun", "inbox/c.yaml"]) == 2
    assert message in capsys.readouterr().err
    assert not Path("outputs").exists()
