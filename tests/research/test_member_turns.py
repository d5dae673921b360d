"""Whatever a hook reaches in a pack, through the Trainer or by a direct call, is its own member's."""

import copy
import json
import os

import pytest
import pytorch_lightning as pl
import torch
from torch.nn.utils import prune

from border_hydra import load_policy
from border_hydra.agents.dqn import Dqn
from border_hydra.jobs.plan import SweepOptions
from border_hydra.jobs.train import Job, resume_run, run_job
from tests.training import tiny

SEEDS = (0, 1)
PRUNE_ALL = SweepOptions(pruner=lambda position, scores, finished: list(scores))


def folder_of(agent):
    return next(each for each in agent.loop.members if each.agent is agent).recorder.folder.path


def keep(agent, **facts):
    """Keep facts where the test finds them, also once the member has stopped recording."""
    with (folder_of(agent) / "notes.jsonl").open("a") as file:
        print(json.dumps(facts), file=file)


def notes(run):
    return [json.loads(line) for line in (run / "notes.jsonl").read_text().splitlines()]


def seed_of(agent):
    return next(each for each in agent.loop.members if each.agent is agent).config.seed


def own(trainer, cls):
    return next(each for each in trainer.callbacks if isinstance(each, cls))


class Counts(pl.Callback):
    def __init__(self):
        self.count = 0

    def on_train_start(self, trainer, agent):
        self.count += 1
        agent.note(count=self.count)


class CountsGradients(pl.Callback):
    def __init__(self):
        self.count = 0

    def on_after_backward(self, trainer, agent):
        self.count += 1
        agent.note(count=self.count, rate=trainer.optimizers[0].param_groups[0]["lr"])
        trainer.optimizers[0].param_groups[0]["lr"] /= 2


class CallsAnother(pl.Callback):
    def on_train_start(self, trainer, agent):
        own(trainer, Counts).on_train_start(trainer, agent)


class Notes(Dqn):
    note, folder = keep, folder_of


class CallsACallback(Notes):
    def on_train_start(self):
        own(self.trainer, Counts).on_train_start(self.trainer, self)


class CallsItselfFromGradients(Notes):
    def on_train_start(self):
        self.note(started=True)

    def on_after_backward(self):
        self.on_train_start()


class HalvesTheRate(Notes):
    def on_train_batch_end(self, *args):
        self.trainer.optimizers[0].param_groups[0]["lr"] /= 2
        super().on_train_batch_end(*args)
        self.note(rate=self.trainer.optimizers[0].param_groups[0]["lr"])


class ReadsMetrics(Notes):
    def on_train_start(self):
        self.log("own", seed_of(self))

    def on_train_epoch_end(self):
        self.note(own=float(self.trainer.callback_metrics["own"]))


class StopsTheFirst(Notes):
    def on_train_batch_end(self, *args):
        self.trainer.should_stop |= seed_of(self) == 0 and self.trainer.global_step == 2
        super().on_train_batch_end(*args)

    def on_train_end(self):
        self.note(closed="on_train_end")
        list(self.qnet.parameters())[-1].data.fill_(7)
        self.trainer.logger.log_metrics({"live": len(self.loop.live)})

    def teardown(self, stage):
        self.note(closed="teardown")


class Closes(pl.Callback):
    def on_fit_end(self, trainer, agent):
        agent.note(closed="on_fit_end")


class Freezes(pl.Callback):
    def on_train_end(self, trainer, agent):
        agent.freeze()


class ClosesAFile(pl.Callback):
    def __init__(self):
        self.file = open(os.devnull, "w")  # noqa: SIM115

    def on_update_end(self, trainer, agent):
        self.file.write("update")

    def on_train_end(self, trainer, agent):
        self.file.close()


class FailsInTheFirst(pl.Callback):
    def on_train_end(self, trainer, agent):
        assert agent.loop.opt_steps > 2


class Prunes(pl.Callback):
    def on_train_end(self, trainer, agent):
        layer = next(each for each in agent.qnet.modules() if isinstance(each, torch.nn.Linear))
        prune.l1_unstructured(layer, "weight", 0.5)


class DropsTheTarget(pl.Callback):
    def on_fit_end(self, trainer, agent):
        del agent.qnet_tgt
        agent.register_buffer("extra", torch.zeros(1))
        agent.half()


class Ships(pl.Callback):
    def on_train_end(self, trainer, agent):
        self.ship(trainer, agent)

    def on_fit_end(self, trainer, agent):
        self.ship(trainer, agent)
        list(agent.qnet.parameters())[-1].data.fill_(9)

    def ship(self, trainer, agent):
        saved = load_policy(agent.folder(), "last", trust=True).agent.qnet.parameters()
        current = all(map(torch.equal, saved, agent.qnet.parameters()))
        agent.note(current=current, score=float(dict(trainer.callback_metrics)["eval/return"]))


class ListsMetrics(pl.Callback):
    def on_update_end(self, trainer, agent):
        agent.note(names=sorted(trainer.callback_metrics))

    on_train_end = on_update_end


class ReadsBack(pl.Callback):
    def on_train_start(self, trainer, agent):
        agent.log("began", 5.0)

    def on_update_end(self, trainer, agent):
        agent.log("tens", 10.0 * trainer.global_step)
        agent.note(tens=float(trainer.callback_metrics["tens"]))

    def on_train_end(self, trainer, agent):
        names = ("began", "mean", "both_epoch", "both")
        agent.note(final=[float(trainer.callback_metrics[name]) for name in names])


class CopiesMetrics(pl.Callback):
    def on_update_end(self, trainer, agent):
        agent.log("own", 10.0)
        metrics, other = trainer.callback_metrics, {"own": -1.0}
        copies = metrics.copy(), copy.copy(metrics), metrics | {}, other | metrics, metrics | other
        agent.note(taken=[float(each.pop("own")) for each in copies], left=float(metrics["own"]))


class LogsOverTheEpoch(StopsTheFirst):
    def on_train_batch_end(self, *arguments):
        super().on_train_batch_end(*arguments)
        self.log("mean", float(self.trainer.global_step), on_step=False, on_epoch=True)
        self.log("both", 2.0 * self.trainer.global_step, on_step=True, on_epoch=True)


class StopsTheFirstAtAnEvaluation(Notes):
    def on_train_epoch_end(self):
        self.trainer.should_stop |= seed_of(self) == 0 and self.trainer.global_step == 2


class FailsAtTheEnd(pl.Callback):
    def on_train_end(self, trainer, agent):
        agent.note(closed="callback")
        raise ValueError("no disk")


class FillsTheLive(pl.Callback):
    def on_train_end(self, trainer, agent):
        for member in agent.loop.live:
            list(member.agent.qnet.parameters())[-1].data.fill_(7)


class Options(dict):
    __getattr__ = dict.__getitem__


class HasOptions(Counts):
    def __init__(self):
        self.count, self.options = 0, Options(every=2)


class NotesItsEnd(pl.Callback):
    def on_train_end(self, trainer, agent):
        agent.note(closed="callback")


def given(agent, *callbacks):
    named = [f"callbacks.c{i}._target_={__name__}.{each.__name__}" for i, each in enumerate(callbacks)]
    return [*tiny.DQN, "optimizer.lr=0.5", f"agent._target_={__name__}.{agent.__name__}", *named]


def counts(last):
    return [{"count": count} for count in range(1, last + 1)]


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ((CallsACallback, Counts), counts(2)),
        ((Notes, Counts, CallsAnother), counts(2)),
        ((CallsItselfFromGradients,), [{"started": True}] * 3),
        ((Notes, CountsGradients), [{"count": 1, "rate": 0.5}, {"count": 2, "rate": 0.25}]),
        ((HalvesTheRate,), [{"rate": 0.25}, {"rate": 0.125}]),
    ],
)
def test_no_member_feels_anothers_hooks(tmp_path, classes, expected):
    tiny.train(tmp_path, *given(*classes), "n_seeds=2", "trainer.max_opts=2")
    assert [notes(tmp_path / f"seed-{seed}") for seed in SEEDS] == [expected, expected]


def test_an_agent_reads_its_own_metrics(tmp_path):
    tiny.train(tmp_path, *given(ReadsMetrics), "n_seeds=2", "trainer.max_opts=2")
    assert [notes(tmp_path / f"seed-{seed}") for seed in SEEDS] == [[{"own": 0.0}], [{"own": 1.0}]]


def test_an_agent_stops_alone_and_still_gets_the_closing_hooks(tmp_path):
    tiny.train(tmp_path, *given(StopsTheFirst, Closes), "n_seeds=2", "trainer.max_opts=5")
    runs = [tmp_path / f"seed-{seed}" for seed in SEEDS]
    assert [tiny.summary(run)["opt_steps"] for run in runs] == [2, 5]
    for run in runs:
        assert [each["closed"] for each in notes(run)] == ["on_train_end", "on_fit_end", "teardown"]
        assert list(load_policy(run, "last", trust=True).agent.qnet.parameters())[-1].tolist() == [7, 7]
        assert [opts for opts, _ in tiny.steps(run, "eval/return")] == [tiny.summary(run)["opt_steps"]] * 2
    assert [[row["live"] for row in tiny.rows(run, "live")] for run in runs] == [[2], [1]]


@pytest.mark.parametrize(
    ("callback", "first"), [(Freezes, "finished"), (ClosesAFile, "finished"), (FailsInTheFirst, "failed")]
)
def test_what_one_does_as_it_leaves_does_not_end_the_rest(tmp_path, callback, first):
    tiny.train(tmp_path, *given(StopsTheFirst, callback), "n_seeds=2", "trainer.max_opts=5")
    ends = [tiny.summary(tmp_path / f"seed-{seed}") for seed in SEEDS]
    assert [(end["status"], end["opt_steps"]) for end in ends] == [(first, 2), ("finished", 5)]


@pytest.mark.parametrize("compile", ["false", "true"])
@pytest.mark.parametrize("callback", [Prunes, DropsTheTarget])
def test_one_that_takes_its_networks_apart_as_it_leaves_changes_no_weights(tmp_path, callback, compile):
    words = ("n_seeds=2", "trainer.max_opts=5", f"compile={compile}", "trainer.eval_interval=2")
    tiny.train(tmp_path / "with", *given(StopsTheFirstAtAnEvaluation, callback), *words)
    tiny.train(tmp_path / "without", *given(StopsTheFirstAtAnEvaluation), *words)
    for seed, opts in enumerate((2, 5)):
        changed, plain = (tmp_path / name / f"seed-{seed}" for name in ("with", "without"))
        assert (tiny.summary(changed)["status"], tiny.summary(changed)["opt_steps"]) == ("finished", opts)
        assert tiny.summary(changed)["compiler"] == tiny.summary(plain)["compiler"]
        assert tiny.weights(changed) == tiny.weights(plain)


@pytest.mark.parametrize("n_seeds", [1, 2])
def test_closing_hooks_find_the_final_weights_and_score(tmp_path, n_seeds):
    tiny.train(tmp_path, *given(StopsTheFirst, Ships), f"n_seeds={n_seeds}", "trainer.max_opts=5")
    run = tmp_path / "seed-0" if n_seeds > 1 else tmp_path
    expected = [{"current": True, "score": row["eval/return"]} for row in tiny.rows(run, "eval/return")]
    assert len(expected) == 2
    assert [each for each in notes(run) if "score" in each] == expected
    assert list(load_policy(run, "last", trust=True).agent.qnet.parameters())[-1].tolist() == [7, 7]


@pytest.mark.parametrize("n_seeds", [1, 2])
@pytest.mark.parametrize(
    ("agent", "eval_interval", "opts"),
    [(StopsTheFirst, 4, 2), (StopsTheFirstAtAnEvaluation, 2, 2), (StopsTheFirstAtAnEvaluation, 4, 4)],
)
def test_a_stop_at_the_end_of_the_budget_holds_if_a_longer_run_has_it(
    tmp_path, n_seeds, agent, eval_interval, opts
):
    words = (f"n_seeds={n_seeds}", f"trainer.eval_interval={eval_interval}", "trainer.max_opts=2")
    tiny.train(tmp_path, *given(agent), *words)
    resume_run(tmp_path, ["trainer.max_opts=4"], trust=True)
    runs = [tmp_path / f"seed-{seed}" for seed in SEEDS] if n_seeds > 1 else [tmp_path]
    assert [tiny.summary(run)["opt_steps"] for run in runs] == [opts, 4][:n_seeds]


def test_members_are_shown_the_metrics_that_runs_of_their_own_are(tmp_path):
    words = (*given(StopsTheFirst, ListsMetrics), "trainer.max_opts=5")
    tiny.train(tmp_path / "pack", *words, "n_seeds=2")
    for seed in SEEDS:
        tiny.train(tmp_path / str(seed), *words, f"seed={seed}")
        runs = tmp_path / "pack" / f"seed-{seed}", tmp_path / str(seed)
        member, alone = ([each["names"] for each in notes(run) if "names" in each] for run in runs)
        assert member == alone and "eval/return" in member[-1]


@pytest.mark.parametrize("n_seeds", [1, 2])
def test_one_reads_back_what_it_logged_before_the_pack_has_it(tmp_path, n_seeds):
    tiny.train(tmp_path, *given(LogsOverTheEpoch, ReadsBack), f"n_seeds={n_seeds}", "trainer.max_opts=5")
    found = notes(tmp_path / "seed-0" if n_seeds > 1 else tmp_path)
    assert [each for each in found if "closed" not in each] == [
        {"tens": 10},
        {"tens": 20},
        {"final": [5, 1.5, 3, 3]},
    ]


@pytest.mark.parametrize("n_seeds", [1, 2])
def test_copies_and_merges_of_the_metrics_are_ones_own_to_change(tmp_path, n_seeds):
    tiny.train(tmp_path, *given(Notes, CopiesMetrics), f"n_seeds={n_seeds}", "trainer.max_opts=2")
    found = notes(tmp_path / "seed-1" if n_seeds > 1 else tmp_path)
    assert found == [{"taken": [10, 10, 10, 10, -1], "left": 10}] * 2


def test_one_that_leaves_writes_the_last_rows_of_a_run_of_its_own(tmp_path):
    words = (*given(LogsOverTheEpoch), "trainer.max_opts=5", "trainer.record_agent_info_interval=1")
    tiny.train(tmp_path / "alone", *words)
    tiny.train(tmp_path / "pack", *words, "n_seeds=2")
    alone, member = tmp_path / "alone", tmp_path / "pack" / "seed-0"
    assert [sorted(row) for row in tiny.rows(member)] == [sorted(row) for row in tiny.rows(alone)]
    assert [row["mean"] for row in tiny.rows(member, "mean")] == [1.5]


def test_those_that_stay_keep_their_metrics_when_one_leaves(tmp_path):
    words = (*given(StopsTheFirst, ListsMetrics), "trainer.max_opts=4", "trainer.eval_interval=2")
    tiny.train(tmp_path, *words, "n_seeds=2")
    shown = ["eval/return" in each["names"] for each in notes(tmp_path / "seed-1") if "names" in each]
    assert shown == [False, True, True, True, True]


def test_a_pruned_single_run_is_shown_the_means_of_its_last_epoch(tmp_path):
    words = (*given(LogsOverTheEpoch, ReadsBack), "seed=1", "trainer.max_opts=8", "trainer.eval_interval=2")
    at_the_second = SweepOptions(pruner=lambda position, scores, finished: list(scores) * (position[0] > 2))
    run_job(Job(tiny.composed(tiny.overrides(*words)), tmp_path), at_the_second)
    assert tiny.summary(tmp_path)["status"] == "pruned"
    assert [each["final"] for each in notes(tmp_path) if "final" in each] == [[5, 3.5, 7, 7]]


def test_one_that_stopped_before_a_resume_is_not_closed_twice(tmp_path):
    tiny.train(tmp_path, *given(StopsTheFirst), "n_seeds=2", "trainer.max_opts=5")
    resume_run(tmp_path, ["trainer.max_opts=7"], trust=True)
    assert [notes(tmp_path / f"seed-{seed}").count({"closed": "on_train_end"}) for seed in SEEDS] == [1, 2]


@pytest.mark.parametrize("n_seeds", [1, 2])
def test_a_pruned_run_is_closed_once_and_in_lightnings_order(tmp_path, n_seeds):
    words = (*given(StopsTheFirst, NotesItsEnd), "seed=1", f"n_seeds={n_seeds}", "trainer.eval_interval=2")
    run_job(Job(tiny.composed(tiny.overrides(*words)), tmp_path), PRUNE_ALL)
    run = tmp_path / "seed-2" if n_seeds > 1 else tmp_path
    assert tiny.summary(run)["status"] == "pruned"
    assert [each["closed"] for each in notes(run)] == ["callback", "on_train_end", "teardown"]


def test_a_closing_hook_that_fails_in_a_pruned_run_is_not_called_again(tmp_path):
    words = (*given(Notes, FailsAtTheEnd), "trainer.eval_interval=2")
    run_job(Job(tiny.composed(tiny.overrides(*words)), tmp_path), PRUNE_ALL)
    assert (tiny.summary(tmp_path)["status"], notes(tmp_path)) == ("failed", [{"closed": "callback"}])


def test_a_pruned_single_run_keeps_what_a_callback_for_the_pack_did_at_its_end(tmp_path):
    words = (*given(Notes, FillsTheLive), "trainer.eval_interval=2")
    run_job(Job(tiny.composed(tiny.overrides(*words)), tmp_path), PRUNE_ALL)
    assert list(load_policy(tmp_path, "last", trust=True).agent.qnet.parameters())[-1].tolist() == [7, 7]


def test_a_single_runs_callback_may_hold_what_cannot_be_inspected(tmp_path):
    tiny.train(tmp_path, *given(Notes, HasOptions), "trainer.max_opts=2")
    assert notes(tmp_path) == counts(1)
