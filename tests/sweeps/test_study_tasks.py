"""Studies whose trials each train on several tasks."""

import json
import re
import shlex

import pytest

from border_hydra.commands.main import main
from border_hydra.config.compose.composer import compose
from border_hydra.config.yaml_file import read_yaml
from border_hydra.sweeps.folder import JobRecord, Manifest, Outcome, StudyRecord, StudySettings, SweepFolder
from border_hydra.sweeps.ranking import ranking, standings_of
from border_hydra.sweeps.study.best import print_best_trial
from border_hydra.sweeps.study.pruning import TrialPruner
from border_hydra.sweeps.study.scores import mean_ranks
from tests.sweeps.helpers import fault, resume, statuses, summary, sweep

STUDY = [
    *(
        "hydra/sweeper=optuna",
        "optimizer.lr=tag(log,interval(1e-4,1e-1))",
        "hydra.sweeper.n_startup_trials=2",
    ),
    *("agent=sac", "env.max_episode_steps=5", "trainer.max_opts=8"),
]
TASKS = "env.id=Pendulum-v1,MountainCarContinuous-v0"


def study_on_two_tasks(path, n_trials):
    folder, jobs = SweepFolder(path), tuple(JobRecord(n, str(n)) for n in range(2 * n_trials))
    record = StudyRecord(StudySettings(pruner="asha"), (), (("env=a",), ("env=b",)))
    manifest = Manifest(1, "", {}, jobs=jobs, study=record)
    folder.write_manifest(manifest)
    folder.write_configs([(job, {}) for job in jobs])
    for job in jobs:
        folder.run_dir(job).mkdir()
        (folder.run_dir(job) / "config.yaml").touch()
    return folder, manifest


def jobs_of(folder):
    return json.loads((folder / "sweep.json").read_text())["jobs"]


def test_a_task_with_large_returns_counts_no_more_than_another(tmp_path):
    folder, manifest = study_on_two_tasks(tmp_path, 4)
    scores = [9000, 0.1, 200, 0.9, 100, 0.5, 100, 0.7]
    for job, score in zip(manifest.jobs, scores, strict=True):
        folder.write_outcome(job, Outcome("finished", score))
    assert mean_ranks(folder, manifest) == {
        0: (1 + 4) / 2,
        1: (2 + 1) / 2,
        2: (3.5 + 3) / 2,
        3: (3.5 + 2) / 2,
    }
    outcomes = [folder.outcome(job) for job in manifest.jobs]
    rows = ranking(manifest.jobs, outcomes, standings_of(folder, manifest, outcomes, sign=1))
    assert [(row["rank"], row["job"]) for row in rows[:4]] == [(1, "2"), (1, "3"), (3, "0"), (3, "1")]


def test_a_job_that_ended_early_ranks_by_how_far_it_got_and_a_failed_one_takes_its_trial_out(tmp_path):
    folder, manifest = study_on_two_tasks(tmp_path, 6)
    pruned = Outcome.pruned_at(1)
    ends = [
        Outcome("failed", diverged=True),
        pruned,
        pruned,
        pruned,
        Outcome("finished", -9),
        Outcome("failed"),
    ]
    curves = [[], [5, 6], [5, 7], [1, 1, 1, 1], [], []]
    for (first, second), outcome, curve in zip(manifest.trials, ends, curves, strict=True):
        folder.write_outcome(first, outcome)
        folder.scores_file(first).write_text(json.dumps({"scores": curve}))
        folder.write_outcome(second, Outcome("finished", 0))
    assert mean_ranks(folder, manifest) == {n: (rank + 3) / 2 for n, rank in enumerate([5, 4, 3, 2, 1])}


def test_a_trial_that_diverged_on_a_task_is_not_the_best(tmp_path, capsys):
    folder, manifest = study_on_two_tasks(tmp_path, 2)
    folder.write_configs([(job, compose([])) for job in manifest.jobs])
    ends = [Outcome("finished", 101), Outcome("failed", diverged=True), *[Outcome("finished", 5)] * 2]
    for job, outcome in zip(manifest.jobs, ends, strict=True):
        folder.write_outcome(job, outcome)
    assert standings_of(folder, manifest, ends, sign=1) == [None, None, 1.5, 1.5]
    assert print_best_trial(folder, manifest)
    assert capsys.readouterr().out.startswith("Best: jobs 2 to 3, mean rank 1.5")


def test_the_best_trial_is_shown_with_its_ties_and_the_tasks_that_pruned_it(tmp_path, caplog):
    folder, manifest = study_on_two_tasks(tmp_path, 2)
    folder.write_configs([(job, compose([])) for job in manifest.jobs])
    finished, pruned = Outcome("finished", 5), Outcome.pruned_at(1)
    for job, outcome in zip(manifest.jobs, [finished, pruned, pruned, finished], strict=True):
        folder.write_outcome(job, outcome)
        folder.scores_file(job).write_text(json.dumps({"scores": [1]}))
    caplog.set_level("INFO")
    assert print_best_trial(folder, manifest)
    assert "the first of 2 trials that tie" in caplog.text
    assert "pruned on 1 of the 2 tasks" in caplog.text


def test_a_job_is_pruned_only_by_those_on_its_task(tmp_path):
    folder, manifest = study_on_two_tasks(tmp_path, 2)
    pruned = []
    for job, score in zip(manifest.jobs, [1000, 1, 500, 2], strict=True):
        prune = TrialPruner(folder, manifest.study.settings, (job,))
        verdicts = [prune((step, step), {folder.run_dir(job): score}, False) for step in (1, 2)]
        pruned.append(any(verdicts))
    assert pruned == [False, False, True, False]


def test_each_trial_trains_on_every_task_and_the_best_has_the_lowest_mean_rank(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "study"
    assert sweep(folder, *STUDY, TASKS, "hydra.sweeper.n_trials=3") == 0
    configs = [read_yaml(folder / f"{number}/config.yaml") for number in range(6)]
    assert [config["env"]["id"] for config in configs] == ["Pendulum-v1", "MountainCarContinuous-v0"] * 3
    rates = [config["optimizer"]["lr"] for config in configs]
    assert rates[::2] == rates[1::2]
    assert len(set(rates)) == 3

    scores = [summary(folder / str(number))["eval_return"] for number in range(6)]
    places = [1 + sum(other > score for other in scores[n % 2 :: 2]) for n, score in enumerate(scores)]
    rank, best = min(((places[2 * trial] + places[2 * trial + 1]) / 2, trial) for trial in range(3))
    out, err = capsys.readouterr()
    assert f"Best: jobs {2 * best} to {2 * best + 1}, mean rank {rank}, with optimizer.lr=" in out
    reruns = [shlex.split(line) for line in re.findall(r"border-hydra (rerun [^;\n]*)", err)]
    assert [words[1] for words in reruns] == [f"study/{2 * best}", f"study/{2 * best + 1}"]


@pytest.mark.slow
def test_a_stopped_and_extended_study_draws_what_an_unbroken_one_does(tmp_path, capsys):
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    study = [*STUDY, TASKS, "hydra.sweeper.pruner=asha", "trainer.eval_interval=2"]
    assert sweep(whole, *study, "hydra.sweeper.n_trials=5") == 0
    assert "pruned" in statuses(whole, 10)
    assert "whole --per-task" in capsys.readouterr().err
    stop = [*fault(tmp_path / "marker", "SIGINT"), "callbacks.fault.update=0"]
    assert sweep(cut, *study, "hydra.sweeper.n_trials=3", *stop) == 130
    assert main(["status", str(cut)]) == 0
    assert "1 interrupted, 5 not started" in capsys.readouterr().out
    assert resume(cut, "--trust") == 0
    assert resume(cut, "--trust", "hydra.sweeper.n_trials=5") == 0
    assert [job["params"] for job in jobs_of(cut)] == [job["params"] for job in jobs_of(whole)]
    assert statuses(cut, 10) == statuses(whole, 10)


def test_a_task_that_does_not_exist_ends_the_study_early_and_it_names_no_best(tmp_path, capsys):
    assert sweep(tmp_path, *STUDY, "env.id=Pendulum-v1,Nope-v0") == 1
    assert len(jobs_of(tmp_path)) == 6
    assert "Best" not in capsys.readouterr().out


def test_tasks_that_are_scored_by_different_metrics_are_refused(tmp_path, capsys):
    metrics = "+vars={Pendulum-v1:eval/return,MountainCarContinuous-v0:eval/length}"
    assert sweep(tmp_path, *STUDY, TASKS, metrics, "evaluation.score=${vars.${env.id}}") == 2
    assert "tasks differ in evaluation.score" in capsys.readouterr().err


def test_too_many_jobs_are_refused_before_any_starts(tmp_path, capsys):
    assert sweep(tmp_path, *STUDY, TASKS, "hydra.sweeper.n_trials=6000") == 2
    assert "12,000 jobs" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
