"""Hydra's per-job settings and interpolations under `border-hydra -m`, and `rerun -m`."""

import json

import pytest

from border_hydra.commands.main import main
from border_hydra.config.yaml_file import read_yaml
from tests.hydra_users.hooks import events, notes, process_key
from tests.sweeps.helpers import TINY, resume, summary, sweep, weights

SHORT = "trainer.max_opts=10"


@pytest.mark.slow
def test_packed_jobs_get_their_callbacks_and_variables(tmp_path, caplog):
    hooks = [
        events(tmp_path / "events"),
        process_key(tmp_path / "seen"),
        "hydra.job.env_set.PLANET=${vars.p}",
    ]
    packed = ["hydra/launcher=packed", "hydra.launcher.n_jobs=1"]
    assert sweep(tmp_path / "s", SHORT, "vars.p=Mars,Venus", "seed=0,1", *hooks, *packed) == 0
    runs = [tmp_path / "s" / str(number) for number in range(4)]
    assert [summary(run)["pack"]["size"] for run in runs] == [2] * 4
    assert [seen["variable"] for seen in notes("seen")] == ["Mars", "Mars", "Venus", "Venus"]
    assert [event["hook"] for event in notes("events")] == [
        "job_start",
        "job_start",
        "job_end",
        "job_end",
    ] * 2
    ends = {event["folder"]: event["value"] for event in notes("events") if event["hook"] == "job_end"}
    assert ends == {str(run): summary(run)["eval_return"] for run in runs}

    assert resume(tmp_path / "s", "--trust") == 0
    assert "hydra.callbacks, hydra.job.env_set, which a resume does not apply" in caplog.text


@pytest.mark.parametrize("launcher", ["basic", pytest.param("packed", marks=pytest.mark.slow)])
def test_each_job_runs_in_its_folder_under_chdir_and_knows_it(launcher, tmp_path):
    seen = [process_key("seen"), "callbacks.seen.given=${hydra:runtime.output_dir}"]
    assert (
        main(["-m", *TINY, SHORT, "seed=0,1", *seen, "hydra.job.chdir=true", f"hydra/launcher={launcher}"])
        == 0
    )
    (folder,) = tmp_path.glob("outputs/*/*")
    for run in (folder / "0", folder / "1"):
        assert notes(run / "seen") == [{"cwd": str(run), "variable": None, "given": str(run)}]


def test_an_interpolation_follows_each_jobs_own_values(tmp_path):
    given = [
        "optimizer.lr=0.01,0.02",
        "agent.model_config.opt_config.lr=${optimizer.lr}",
        "seed=${hydra:job.num}",
    ]
    assert sweep(tmp_path, SHORT, *given, "hydra.sweep.subdir=${hydra.job.num}-${optimizer.lr}") == 0
    for name, seed, rate in (("0-0.01", 0, 0.01), ("1-0.02", 1, 0.02)):
        raw = read_yaml(tmp_path / name / "config.yaml")
        assert (raw["seed"], raw["agent"]["model_config"]["opt_config"]["lr"]) == (seed, rate)


def test_text_with_punctuation_reaches_each_job_as_it_was_written(tmp_path):
    given = ["logger.name=a b,seed${seed}", "logger.group=x (y)", "seed=7", "env.id=Nope-v0"]
    sweep(tmp_path, *given)
    loggers = [read_yaml(tmp_path / f"jobs/{number}.yaml")["logger"] for number in range(2)]
    assert [(logger["name"], logger["group"]) for logger in loggers] == [("a b", "x (y)"), ("seed7", "x (y)")]


def test_a_studys_interpolation_follows_each_trial(tmp_path):
    pytest.importorskip("optuna")
    study = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "agent.tau=interval(0,1)"]
    assert sweep(tmp_path, SHORT, *study, "agent.discount_factor=${agent.tau}") == 0
    assert resume(tmp_path, "--trust", "hydra.sweeper.n_trials=3") == 0
    agents = [read_yaml(tmp_path / f"{number}/config.yaml")["agent"] for number in range(3)]
    assert len({agent["tau"] for agent in agents}) == 3
    assert all(agent["discount_factor"] == agent["tau"] for agent in agents)


def test_folder_names_from_overrides_and_from_swept_keys(tmp_path):
    left_out = ",".join(override.partition("=")[0] for override in [*TINY, SHORT])
    names = [
        "hydra.sweep.subdir=${hydra.job.override_dirname}",
        f"hydra.job.config.override_dirname.exclude_keys=[{left_out}]",
    ]
    assert sweep("out/${optimizer.kind}", SHORT, "optimizer=adam,adamw", "seed=3", *names) == 0
    for kind in ("adam", "adamw"):
        raw = read_yaml(tmp_path / f"out/{kind}/optimizer={kind},seed=3/config.yaml")
        assert raw["optimizer"]["kind"] == kind
    assert resume("out", "trainer.max_opts=11") == 0


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("base") / "run"
    assert main([*TINY, SHORT, "agent.tau=0.5", r"logger.name=\${x}", f"hydra.run.dir={folder}"]) == 0
    return folder


def test_a_sweep_around_an_old_run(run, tmp_path):
    assert main(["rerun", str(run), "-m", "optimizer=adamw,adam", "seed=0,1", "hydra.sweep.dir=s"]) == 0
    raws = [read_yaml(tmp_path / f"s/{number}/config.yaml") for number in range(4)]
    assert [(raw["optimizer"]["kind"], raw["seed"]) for raw in raws] == [
        (kind, seed) for kind in ("adamw", "adam") for seed in (0, 1)
    ]
    assert {(raw["agent"]["tau"], raw["logger"]["name"]) for raw in raws} == {(0.5, "${x}")}
    assert weights(tmp_path / "s/0") == weights(run) != weights(tmp_path / "s/1")


def test_a_study_around_an_old_run_goes_on_from_that_runs_config(run, tmp_path):
    pytest.importorskip("optuna")
    study = ["+search=dqn", "agent.tau=0.25", "hydra.sweeper.n_trials=1", "hydra.sweep.dir=s"]
    assert main(["rerun", str(run), "-m", *study]) == 0
    assert resume("s", "hydra.sweeper.n_trials=2") == 0
    raw, trial = read_yaml(tmp_path / "s/1/config.yaml"), json.loads((tmp_path / "s/sweep.json").read_text())
    assert (raw["network"]["units"], raw["agent"]["tau"]) == ([8], 0.25)
    assert raw["optimizer"]["lr"] == trial["jobs"][1]["params"]["optimizer.lr"]


def test_vars_in_a_rerun_act_only_through_keys_that_are_given_again(run, tmp_path, capsys):
    assert main(["rerun", str(run), "vars.w=4", "network.units=[${vars.w}]", "hydra.run.dir=a"]) == 0
    assert read_yaml(tmp_path / "a/config.yaml")["network"]["units"] == [4]
    assert main(["rerun", "a", "vars.w=5"]) == 2
    assert "vars.w would change no other key" in capsys.readouterr().err


def test_max_batch_size_hands_the_launcher_that_many_jobs_at_a_time(tmp_path, caplog):
    with caplog.at_level("INFO", "hydra"):
        sweep(tmp_path, "env.id=Nope-v0", "seed=0,1,2", "hydra.sweeper.max_batch_size=2")
    batches = [text for text in caplog.messages if text.startswith("Launching")]
    assert batches == ["Launching 2 jobs locally", "Launching 1 jobs locally"]
