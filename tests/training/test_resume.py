import json
import shutil
import sys

import pytest
import pytorch_lightning as pl
import torch

from border_hydra.config.compose.composer import compose
from border_hydra.config.compose.folders import add_config_dirs
from border_hydra.errors import InputError
from border_hydra.jobs.train import Job, resume_run, run_pack
from border_hydra.runs import checkpoints
from tests.training.tiny import (
    DQN,
    FAULTY,
    INTERRUPT,
    SAC,
    Interrupt,
    outcome,
    overrides,
    rows,
    summary,
    train,
    write_dataset,
)


class Tally(pl.Callback):
    def __init__(self):
        self.total = torch.zeros(())

    def on_opt_end(self, trainer, agent):
        self.total += 1
        agent.loop.members[0].recorder.write({"tally": self.total})

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


def stopped(run_dir, at, *given):
    Interrupt.at = at
    result = train(run_dir, INTERRUPT, *given)
    assert (result.status, result.exit_status) == ("interrupted", 143)
    return run_dir


@pytest.mark.slow
@pytest.mark.parametrize(
    ("at", "given"),
    [
        (("update", 17), DQN),
        (("env step", 4), SAC),
        (("env step", 4), (*SAC, "trainer.warmup_actions=held")),
        (("update", 17), (*SAC, "agent.n_updates_per_opt=3", "trainer.opt_interval=2")),
        (("update", 22), (*DQN, "buffer=prioritized", "buffer.n_step=3", "env.n_envs=3")),
        (("update", 17), (*DQN, f"+callbacks.tally._target_={__name__}.Tally")),
        (("update", 22), (*SAC, "optimizer.schedule=cosine", "optimizer.schedule_opts=30")),
    ],
    ids=["dqn", "warm-up", "held", "within-an-opt", "priorities-n-step-n-envs", "callback-state", "schedule"],
)
def test_a_stopped_and_moved_run_resumes_exactly(tmp_path, at, given):
    train(tmp_path / "whole", *given)
    moved = stopped(tmp_path / "run", at, *given).rename(tmp_path / "moved = here")
    assert summary(moved)["status"] == "interrupted"
    assert resume_run(moved, trust=True).status == "finished"
    assert outcome(moved) == outcome(tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize("first", [8, 20, 30])
def test_extending_a_run_equals_asking_for_more_from_the_start(tmp_path, first):
    train(tmp_path / "whole", *SAC)
    train(tmp_path / "run", *SAC, f"trainer.max_opts={first}")
    resume_run(tmp_path / "run", ["trainer.max_opts=40"])
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


def test_resuming_a_finished_run_changes_nothing(tmp_path):
    first = train(tmp_path, *DQN)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    assert resume_run(tmp_path) == first
    assert {file: file.read_bytes() for file in before} == before


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimizer.lr=0.5", "optimizer.lr cannot change"),
        ("seed=3", "seed cannot change"),
        ("trainer.opt_interval=2", "trainer.opt_interval cannot change"),
        ("trainer.max_opts=3", "trainer.max_opts=3 is below the 10"),
    ],
)
def test_an_override_that_cannot_apply_is_refused_by_name(tmp_path, override, message):
    train(tmp_path, *DQN, "trainer.max_opts=10")
    before = (tmp_path / "config.yaml").read_text()
    with pytest.raises(InputError, match=message):
        resume_run(tmp_path, [override])
    assert (tmp_path / "config.yaml").read_text() == before


def as_if_killed(*runs):
    """Before the first save was complete: last/ and the summary are written after every checkpoint."""
    for run in runs:
        shutil.rmtree(run / "last")
        (run / "summary.json").write_text(json.dumps(summary(run) | {"status": "running"}))


def test_a_run_without_a_checkpoint_starts_over(tmp_path):
    train(tmp_path / "whole", *DQN)
    shutil.rmtree(stopped(tmp_path / "run", ("update", 17), *DQN) / "checkpoints")
    as_if_killed(tmp_path / "run")
    resume_run(tmp_path / "run", trust=True)
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


def test_a_pack_killed_within_its_first_save_starts_over_from_its_initial_weights(tmp_path):
    train(tmp_path / "teacher", *DQN, "trainer.max_opts=1", "seed=7")
    given = (*DQN, "n_seeds=2", f"init.run={tmp_path / 'teacher'}", "trainer.max_opts=4")
    train(tmp_path / "whole", *given)
    run = stopped(tmp_path / "run", ("update", 2), *given)
    shutil.rmtree(run / "seed-1" / "checkpoints")
    as_if_killed(run / "seed-0", run / "seed-1")
    resume_run(run, trust=True)
    assert outcome(run / "seed-0") == outcome(tmp_path / "whole" / "seed-0")


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[-50] ^= 1
    file.write_bytes(data)


def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, caplog):
    train(tmp_path / "whole", *DQN)
    run = stopped(tmp_path / "run", ("update", 27), *DQN, "trainer.save_interval=10")
    assert [updates for updates, _ in checkpoints.positions(run)] == [20, 27]
    flip_a_bit(max((run / "checkpoints").iterdir()))
    resume_run(run, trust=True)
    assert "checksum" in caplog.text
    assert "Resuming at opt 20" in caplog.text
    assert outcome(run) == outcome(tmp_path / "whole")


def test_with_every_checkpoint_damaged_nothing_is_overwritten(tmp_path):
    stopped(tmp_path, ("update", 17), *DQN)
    flip_a_bit(max((tmp_path / "checkpoints").iterdir()))
    before = outcome(tmp_path)
    with pytest.raises(InputError, match="no earlier checkpoint is whole"):
        resume_run(tmp_path, trust=True)
    assert outcome(tmp_path) == before


def test_the_timer_saves(tmp_path):
    train(tmp_path, *DQN, "checkpoint.minutes=1e-9", "checkpoint.keep=99", "trainer.max_opts=3")
    assert checkpoints.positions(tmp_path) == [(0, n) for n in range(1, 10)] + [(1, 10), (2, 11), (3, 12)]


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ((*DQN, "checkpoint.buffer=false"), "without its buffer"),
        ((*DQN, "checkpoint.buffer=false", "buffer.n_step=3", "buffer=prioritized"), "without its buffer"),
        ((*FAULTY, "+env.kwargs.fault=unrepeatable"), "did not repeat"),
    ],
)
def test_a_resume_that_cannot_be_exact_says_so_and_goes_on(tmp_path, caplog, given, reason):
    stopped(tmp_path, ("update", 20), *given)
    assert resume_run(tmp_path, trust=True).status == "finished"
    assert "not exact" in caplog.text
    assert reason in summary(tmp_path)["inexact_resumes"][0]["reason"]
    assert [row["opt_steps"] for row in rows(tmp_path, "eval/return")] == [15, 30, 40]


class Untraceable(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


def test_a_compiled_run_goes_on_eagerly_where_it_cannot_be_compiled(tmp_path):
    train(tmp_path, *DQN, f"network._target_={__name__}.Untraceable", "trainer.max_opts=2")
    (tmp_path / "summary.json").write_text(
        json.dumps(summary(tmp_path) | {"compiled": True, "compiler": "native"})
    )
    assert resume_run(tmp_path, ["trainer.max_opts=4"], trust=True).opt_steps == 4
    [inexact] = summary(tmp_path)["inexact_resumes"]
    assert inexact == {"opt_steps": 2, "reason": "it was compiled, and now runs eagerly"}


@pytest.mark.parametrize("stored", [{}, {"compiler": "native"}])
def test_a_compiled_run_keeps_its_compiler_which_was_inductor_if_it_names_none(stored, tmp_path, graphs):
    train(tmp_path, *DQN, "trainer.max_opts=2")
    before = {name: value for name, value in summary(tmp_path).items() if name != "compiler"}
    (tmp_path / "summary.json").write_text(
        json.dumps(before | {"compiled": True, "format_version": 1} | stored)
    )
    resume_run(tmp_path, ["trainer.max_opts=4"])
    after = summary(tmp_path)
    assert (after["compiler"], after["inexact_resumes"]) == (stored.get("compiler", "inductor"), [])


def test_another_cxx_compiler_makes_a_resume_inexact(tmp_path, monkeypatch):
    train(tmp_path, *DQN, "trainer.max_opts=2", "compile=true")
    monkeypatch.setenv("CXX", "g++ -DANOTHER_VERSION")
    resume_run(tmp_path, ["trainer.max_opts=4"])
    [inexact] = summary(tmp_path)["inexact_resumes"]
    assert "C++ compiler" in inexact["reason"]


def test_a_dataset_may_move_but_not_change(tmp_path):
    data = write_dataset(tmp_path / "data.npz", seed=0)
    given = ("agent=iql", "env.id=Pendulum-v1", f"dataset.source={data}", "dataset.normalize_obs=true")
    train(tmp_path / "whole", *given)
    run = stopped(tmp_path / "run", ("update", 17), *given)
    moved = data.rename(tmp_path / "moved.npz")
    write_dataset(data, seed=1)
    with pytest.raises(InputError, match="not what this run was trained on"):
        resume_run(run, trust=True)
    resume_run(run, [f"dataset.source={moved}"], trust=True)
    assert outcome(run) == outcome(tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize("given", ["", "seed-1"], ids=["the-folder", "one-member"])
def test_a_pack_resumes_from_the_newest_checkpoint_that_every_member_has(tmp_path, given):
    train(tmp_path / "whole", *SAC, "n_seeds=2")
    run = stopped(tmp_path / "run", ("update", 27), *SAC, "n_seeds=2", "trainer.save_interval=10")
    max((run / "seed-1" / "checkpoints").iterdir()).unlink()
    resume_run(run / given, trust=True)
    for seed in ("seed-0", "seed-1"):
        assert outcome(run / seed) == outcome(tmp_path / "whole" / seed)


def test_a_member_that_failed_stays_failed_and_the_rest_resume_exactly(tmp_path):
    def pack(folder):
        members = [overrides(*SAC, INTERRUPT, f"optimizer.lr={lr}") for lr in ("1e30", "1e-3")]
        return run_pack([Job(compose(own), folder / str(i)) for i, own in enumerate(members)])

    pack(tmp_path / "whole")
    Interrupt.at = ("update", 17)
    assert [result.status for result in pack(tmp_path / "run")] == ["failed", "interrupted"]
    resume_run(tmp_path / "run" / "1", trust=True)
    assert outcome(tmp_path / "run" / "1") == outcome(tmp_path / "whole" / "1")
    assert summary(tmp_path / "run" / "0")["error"] == summary(tmp_path / "whole" / "0")["error"]


def test_a_member_taken_from_its_pack_is_refused(tmp_path):
    stopped(tmp_path / "run", ("update", 5), *DQN, "n_seeds=2")
    alone = (tmp_path / "run" / "seed-1").rename(tmp_path / "alone")
    with pytest.raises(InputError, match="member 0 is not at"):
        resume_run(alone, trust=True)
    with pytest.raises(InputError, match="member 1 is not at"):
        resume_run(tmp_path / "run", trust=True)
    assert checkpoints.positions(tmp_path / "run" / "seed-0") == [(5, 14)]


def test_a_folder_that_names_other_code_needs_trust(tmp_path):
    stopped(tmp_path, ("update", 5), *DQN)
    with pytest.raises(InputError, match=r"(?s)tiny\.Interrupt.*--trust"):
        resume_run(tmp_path)


def test_a_newer_format_is_refused(tmp_path):
    train(tmp_path, *DQN, "trainer.max_opts=2")
    (tmp_path / "summary.json").write_text(json.dumps(summary(tmp_path) | {"format_version": 99}))
    with pytest.raises(InputError, match=r"format_version 99.*Upgrade"):
        resume_run(tmp_path)


def test_a_pack_killed_between_its_members_configs_starts_over(tmp_path):
    train(tmp_path / "whole", *DQN, "n_seeds=2")
    run = stopped(tmp_path / "run", ("env step", 1), *DQN, "n_seeds=2")
    for seed in ("seed-0", "seed-1"):
        shutil.rmtree(run / seed / "checkpoints")
        as_if_killed(run / seed)
    (run / "seed-1" / "config.yaml").rename(run / "seed-1" / ".config.yaml.staged")
    resume_run(run / "seed-0", trust=True)
    assert outcome(run / "seed-1") == outcome(tmp_path / "whole" / "seed-1")


def test_trust_finds_the_code_in_the_runs_config_dir(tmp_path, monkeypatch):
    (tmp_path / "own_callback.py").write_text("from pytorch_lightning import Callback")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        add_config_dirs([tmp_path])
        train(tmp_path / "run", *DQN, "callbacks.own._target_=own_callback.Callback", "trainer.max_opts=2")
    del sys.modules["own_callback"]
    assert resume_run(tmp_path / "run", ["trainer.max_opts=4"], trust=True).opt_steps == 4
