"""Evaluating the members at each `trainer.eval_interval` and `trainer.eval_env_interval`."""

import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from border_hydra.agents.core.policy import Policy
from border_hydra.buffers.replay import dataset_batch
from border_hydra.config.agents import Explorer
from border_hydra.config.parts import parts_of
from border_hydra.config.score import ESTIMATE, RETURN, normalized_score
from border_hydra.datasets.transitions import Transitions
from border_hydra.envs.batched.evaluate import BatchedEvaluator
from border_hydra.envs.evaluate import Evaluator
from border_hydra.errors import InputError, did_you_mean
from border_hydra.fqe.estimator import Estimator, check_estimable
from border_hydra.training.callbacks.base import RunCallback
from border_hydra.training.callbacks.diagnostics import predicts_values, value_against_return
from border_hydra.training.divergence import check_critics, check_weights
from border_hydra.training.member import Member
from border_hydra.training.run import Run
from border_hydra.training.task import Task

_HELD_OUT_ROWS, _CHUNK = 16_384, 512

AnyEvaluator = Evaluator | BatchedEvaluator


class Evaluate(RunCallback):
    """Scores the members by playing episodes, by fitted Q evaluation, and by losses on held-out data."""

    def __init__(self, run: Run, evaluator: AnyEvaluator | None, variants: dict[str, AnyEvaluator]) -> None:
        super().__init__(run)
        self._evaluator, self._variants = evaluator, variants
        self._estimator = _make_estimator(run.task, bool(run.members[0].spec.state))
        self._held_out = run.task.dataset.held_out if run.task.dataset else None
        given = {"eval": evaluator or variants or self._estimator, "holdout": self._held_out}
        self.prefixes = [name for name, source in given.items() if source is not None]  # of its metrics
        score = run.config.evaluation.score
        if score.startswith("holdout/"):
            if self._held_out is None:
                raise InputError(
                    f"evaluation.score={score} needs held-out episodes. Set dataset.holdout=0.2."
                )
            names = self._held_out_losses(run.members[0], self._held_out.select(slice(2)))
            _check_score_exists(score, [name for name in names if "loss" in name or "error" in name])
        elif evaluator is None and self._estimator is None and not variants:
            _check_score_exists(score, [ESTIMATE] if run.task.dataset else [])

    def on_opt_end(self, *_: Any) -> None:
        if self.due(self.config.eval_interval) or self._due_by_env_steps():
            self.evaluate()

    def on_idle_env_step(self, *_: Any) -> None:
        if self._due_by_env_steps():
            self.evaluate()

    def _due_by_env_steps(self) -> bool:
        interval = self.config.eval_env_interval
        return interval is not None and self.run.env_steps > 0 and self.run.env_steps % interval == 0

    def evaluate(self, some: list[Member] | None = None, again: bool = False) -> None:
        """Evaluate every member, which ends the epoch, or only `some`. `again` repeats one just done."""
        run, clock = self.run, self.run.clock
        position = [clock.updates, clock.env_steps]
        if (clock.evaluated_at == position and not again) or not self.prefixes:
            return
        started = time.perf_counter()
        check_weights(run.engine, run.members)
        check_critics(run.engine, run.members, run.task)
        members = [member for member in run.live if some is None or member in some]
        for member, values in zip(members, self._estimates(members), strict=True):
            try:
                values |= self._play(member, self._evaluator) if self._evaluator else {}
                for name, evaluator in self._variants.items():
                    values |= self._play_variant(member, name, evaluator)
                if (score := member.config.evaluation.score).startswith("eval/") and score != ESTIMATE:
                    _check_score_exists(score, [name for name in values if name.startswith("eval/")])
            except Exception as error:
                member.fail(error)
                continue
            if self._held_out is not None:
                values |= self._held_out_losses(member, self._held_out)
            member.recorder.evaluated(values, member.save_weights)
        if some is None:
            clock.evaluated_at, clock.epoch = position, "evaluated"
            run.logs.publish(member.recorder.evaluation for member in run.live)
        clock.seconds["eval_s"] += time.perf_counter() - started

    def _estimates(self, members: list[Member]) -> list[dict[str, float]]:
        if self._estimator is None:
            return [{} for _ in members]
        policies = [Policy(member.agent, self.run.task.spaces, member.config) for member in members]
        estimates = self._estimator(policies)
        for member, estimate in zip(members, estimates, strict=True):
            member.recorder.why_no_score = estimate.why_none
        return [estimate.metrics() for estimate in estimates]

    def _play(self, member: Member, evaluator: AnyEvaluator) -> dict[str, float]:
        run, video = self.run, None
        if member.config.evaluation.video:
            video = member.recorder.folder.path / "videos" / f"opt-{run.opt_steps}_env-{run.env_steps}.mp4"
            video.parent.mkdir(exist_ok=True)
        evaluator.statistics = member.wrapper_statistics()
        evaluator.gamma = member.discount if predicts_values(member) else None
        policy = Policy(member.agent, run.task.spaces, member.config, run.env_steps)
        deterministic, values = member.config.evaluation.deterministic, {}
        # A policy gradient optimises the random policy. A Q-learner's draws only explore.
        is_random = member.spec.source == "rollout" and not parts_of(member.config.agent, Explorer)
        with member.lending_env():
            if deterministic and is_random:
                sampled = evaluator.run(policy, deterministic=False)
                values["eval/sampled_return"] = float(np.mean([episode["return"] for episode in sampled]))
            episodes = evaluator.run(policy, video, deterministic)
        if video:
            member.recorder.tracker.log_video(video, run.clock.stamp())
        values |= _means(episodes, "eval")
        if is_random:
            values.setdefault("eval/sampled_return", values[RETURN])
        if evaluator.distinct > 1:  # one episode, however often it is played, says nothing of the spread
            values["eval/return_std"] = float(np.std([episode["return"] for episode in episodes]))
        if run.task.reference:
            values["eval/normalized"] = normalized_score(values["eval/return"], run.task.reference)
        if evaluator.discounted:
            values |= value_against_return(member, evaluator.discounted)
        return values

    def _play_variant(self, member: Member, name: str, evaluator: AnyEvaluator) -> dict[str, float]:
        evaluator.statistics = member.wrapper_statistics()
        policy = Policy(member.agent, self.run.task.spaces, member.config, self.run.env_steps)
        return _means(evaluator.run(policy, None, member.config.evaluation.deterministic), f"eval/{name}")

    def _held_out_losses(self, member: Member, data: Transitions) -> dict[str, float]:
        rows = np.linspace(0, len(data) - 1, min(len(data), _HELD_OUT_ROWS)).astype(np.int64)
        rng = np.random.default_rng(0)  # not the member's: evaluating must not change what is learned
        totals: dict[str, float] = {}
        for chunk in np.split(rows, range(_CHUNK, len(rows), _CHUNK)):
            batch = dataset_batch(data, chunk, member.spec, self.run.task.spaces)
            for name, value in self.run.engine.losses(member.index, batch, rng).items():
                key = f"holdout/{name}"
                totals[key] = totals.get(key, 0.0) + value * len(chunk) / len(rows)
        return totals


def _means(episodes: list[dict[str, float]], prefix: str) -> dict[str, float]:
    names = dict.fromkeys(name for episode in episodes for name in episode)
    return {f"{prefix}/{n}": float(np.mean([e[n] for e in episodes if n in e])) for n in names}


def _make_estimator(task: Task, remembers: bool) -> Estimator | None:
    """Build the fitted Q evaluation, on the held-out data with unscaled rewards, if the score needs it."""
    evaluation, config = task.config.evaluation, task.config.dataset
    if evaluation.score != ESTIMATE or task.dataset is None:
        return None
    check_estimable(task.spaces, remembers)
    if config.reward_scale == 0:
        raise InputError(f"dataset.reward_scale=0 leaves evaluation.score={ESTIMATE} no rewards to go by.")
    data = task.dataset.rows_to_estimate_on()
    data = replace(data, reward=(data.reward - config.reward_shift) / config.reward_scale)
    return Estimator(data, task.spaces, evaluation.gamma, evaluation.updates, config.episode_ends == "never")


def _check_score_exists(metric: str, names: Collection[str]) -> None:
    if metric != RETURN and metric not in names:
        raise InputError(
            f"evaluation.score={metric} is not among this run's scores: {', '.join(names) or 'it has none'}."
            f"{did_you_mean(metric, names)}"
        )
