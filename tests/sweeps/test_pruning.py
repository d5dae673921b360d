"""Verdicts beside those of Optuna itself, and studies that prune."""

import json

import numpy as np
import optuna
import pytest

from border_hydra.commands.main import main
from border_hydra.sweeps.folder import JobRecord, Manifest, Outcome, StudySettings, SweepFolder
from border_hydra.sweeps.study.pruning import TrialPruner
from tests.sweeps.helpers import TINY, USER, command, resume, statuses, summary, sweep, weights

STUDY = [
    *("hydra/sweeper=optuna", "optimizer.lr=tag(log,interval(1e-4,1e-1))", "hydra.sweeper.pruner=asha"),
    *("agent=sac", "env.id=Pendulum-v1", "env.max_episode_steps=5", "hydra.sweeper.prune_after=1"),
    *("trainer.max_opts=20", "trainer.eval_interval=4", "hydra.sweeper.n_trials=4"),
]
PACKED = ["hydra/launcher=packed", "hydra.launcher.n_jobs=1", "hydra.sweeper.n_jobs=4"]


def study_of(path, count):
    folder, jobs = SweepFolder(path), tuple(JobRecord(n, str(n)) for n in range(count))
    (path / "jobs").mkdir()
    folder.write_manifest(Manifest(1, "", {}, jobs=jobs))
    for job in jobs:
        folder.run_dir(job).mkdir()
        (folder.run_dir(job) / "config.yaml").touch()
    return folder, jobs


@pytest.mark.parametrize(
    ("name", "pruner"),
    [
        ("median", optuna.pruners.MedianPruner(n_warmup_steps=2)),
        ("asha", optuna.pruners.SuccessiveHalvingPruner(2, 2)),
    ],
)
def test_trials_in_turn_are_pruned_where_optuna_prunes_them(name, pruner, tmp_path):
    curves = np.random.default_rng(0).normal(size=(16, 9)).cumsum(axis=1).tolist()
    (folder, jobs), study = study_of(tmp_path, 16), optuna.create_study(direction="maximize", pruner=pruner)
    ends = []
    for job, curve in zip(jobs, curves, strict=True):
        trial, prune = study.ask(), TrialPruner(folder, StudySettings(pruner=name), (job,))
        for step, score in enumerate(curve, 1):
            trial.report(score, step)
            pruned = step < 9 and trial.should_prune()
            assert bool(prune((step, step), {folder.run_dir(job): score}, step == 9)) == pruned
            if pruned:
                break
        study.tell(trial, *([None, optuna.trial.TrialState.PRUNED] if pruned else [score]))
        folder.write_outcome(job, Outcome("pruned" if pruned else "finished"))
        ends.append(step)
    assert len(set(ends)) > 2


def test_a_pack_keeps_its_better_half_in_any_order_and_a_verdict_stands(tmp_path):
    folder, jobs = study_of(tmp_path, 6)
    scores = dict(zip(map(folder.run_dir, jobs), [1, 2, 6, float("nan"), 5, 3], strict=True))

    def pruned(step, scores):
        prune = TrialPruner(folder, StudySettings(pruner="asha"), jobs)
        return [path.name for path in prune((step, step), scores, False)]

    assert pruned(1, scores) == []
    assert pruned(2, scores) == ["0", "1", "3", "5"]
    assert pruned(1, scores) == []
    assert pruned(2, dict.fromkeys(scores, 0)) == ["0", "1", "3", "5"]


def test_a_trials_seeds_count_by_their_mean_and_go_together(tmp_path):
    folder, jobs = study_of(tmp_path, 2)
    for job, scores, count in zip(jobs, [(4, 4), (7, 0)], (0, 2), strict=True):
        prune = TrialPruner(folder, StudySettings(pruner="asha", prune_after=1), (job,))
        seeds = {folder.run_dir(job) / f"seed-{seed}": score for seed, score in enumerate(scores)}
        assert len(prune((1, 1), seeds, False)) == count


@pytest.mark.slow
def test_a_pruned_trial_is_listed_as_pruned_everywhere_and_stays_so(tmp_path, capsys):
    assert sweep(tmp_path, *STUDY, "n_seeds=2") == 0
    table = capsys.readouterr().out
    outcomes = [json.loads((tmp_path / f"jobs/{n}.json").read_text())["status"] for n in range(4)]
    assert set(outcomes) == {"finished", "pruned"} and f"{outcomes.count('pruned')} pruned" in table
    trial = tmp_path / str(outcomes.index("pruned"))
    before = summary(trial / "seed-1")
    assert (before["status"], before["opt_steps"] < 20, bool(weights(trial / "seed-1"))) == (
        "pruned",
        True,
        True,
    )
    assert resume(trial) == resume(tmp_path) == 0
    assert summary(trial / "seed-1") == before
    capsys.readouterr()
    assert main(["status", str(tmp_path), "--json"]) == 0
    assert [run["status"] for run in json.loads(capsys.readouterr().out)][::2] == outcomes
    assert main(["report", str(tmp_path), "--json", "--unfinished"]) == 0
    assert sum(group["n"] for group in json.loads(capsys.readouterr().out)) == 2 * outcomes.count("finished")


def ends(folder):
    return [(summary(run)["status"], weights(run)) for run in (folder / str(n) for n in range(4))]


def after_a_verdict(folder, signal, target):
    """Arguments that signal the first job to begin an update once a trial has been pruned."""
    settings = {
        "_target_": "sweep_faults.AfterPruning",
        "sweep": folder / "cut",
        "action": signal,
        "target": target,
    }
    hook = [f"callbacks.fault.{key}={value}" for key, value in settings.items()]
    return [f"--config-dir={USER}", *hook, "hydra.sweep.dir=cut"]


@pytest.mark.slow
def test_a_pruned_trial_stays_pruned_when_its_pack_dies(tmp_path):
    said = command("-m", *TINY, *STUDY, *PACKED, *after_a_verdict(tmp_path, "SIGKILL", "self"), cwd=tmp_path)
    assert "2 pruned" in said.stdout and "2 failed" in said.stdout, said.stdout + said.stderr


@pytest.mark.slow
@pytest.mark.parametrize("signal", ["SIGTERM", "SIGKILL"])
@pytest.mark.parametrize("launcher", [[], PACKED], ids=["basic", "packed"])
def test_a_stopped_study_prunes_as_an_unbroken_one_does(launcher, signal, tmp_path):
    assert sweep(tmp_path / "whole", *STUDY, *launcher) == 0
    assert "pruned" in statuses(tmp_path / "whole", 4)
    command("-m", *TINY, *STUDY, *launcher, *after_a_verdict(tmp_path, signal, "group"), cwd=tmp_path)
    cut = statuses(tmp_path / "cut", 4)
    assert "pruned" in cut and ("interrupted" if signal == "SIGTERM" else "running") in cut
    assert resume(tmp_path / "cut", "--trust") == 0
    assert ends(tmp_path / "cut") == ends(tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_workers_in_other_processes_prune(launcher, tmp_path):
    given = [f"hydra/launcher={launcher}", "hydra.sweeper.n_jobs=4", "hydra.sweep.dir=study"]
    result = command("-m", *TINY, *STUDY, *given, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert set(statuses(tmp_path / "study", 4)) == {"finished", "pruned"}


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        ("hydra.sweeper.prune_after=5", "has ended by then"),
        ("hydra.sweeper.pruner=median", "waits for five trials"),
        ("hydra.sweeper.pruner=none", "prune_after has no effect"),
    ],
)
def test_a_pruner_that_can_do_nothing_is_named(given, warning, tmp_path, capsys):
    assert sweep(tmp_path, *STUDY, given, "env.id=Nope-v0") == 2
    assert warning in capsys.readouterr().err


def test_no_trial_is_judged_in_its_warm_up(tmp_path):
    given = [
        "hydra/sweeper=optuna",
        "hydra.sweeper.pruner=asha",
        "hydra.sweeper.n_trials=2",
        "optimizer.lr=0.1,0.2",
    ]
    given += ["trainer.warmup_period=35", "trainer.max_env_steps=50", "trainer.eval_env_interval=10"]
    assert sweep(tmp_path, *given) == 0
    positions = json.loads((tmp_path / "jobs/0.scores.json").read_text())["positions"]
    assert [env_steps for _, env_steps in positions] == [40, 50]
