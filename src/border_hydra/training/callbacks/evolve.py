"""Population-based training (Jaderberg et al. 2017): the worst members go on from copies of the best."""

import copy
import math
from dataclasses import asdict
from random import Random
from typing import Any

from border_hydra.config.compose.raw import Raw, value_at
from border_hydra.config.population import Lineage, PbtSettings, Stage
from border_hydra.config.score import sign_of
from border_hydra.runs.state_file import State
from border_hydra.training.callbacks.base import RunCallback
from border_hydra.training.divergence import check_weights
from border_hydra.training.member import Member
from border_hydra.training.run import Run
from border_hydra.training.tuned_values import TunedValues


class Evolve(RunCallback):
    """Holds a round after evaluations. It waits for an opt's end, so that no rollout has two policies."""

    last = True

    def __init__(self, run: Run, settings: PbtSettings, raws: list[Raw]) -> None:
        """`raws` are the members' configs, which hold the values that they began with."""
        super().__init__(run)
        self._settings = settings
        self._tuned = TunedValues(run.members[0], raws[0], settings.space)
        self._ancestries = [
            [Stage(index, 0, 0, {tuned.key: float(value_at(raw, tuned.key)) for tuned in settings.space})]
            for index, raw in enumerate(raws)
        ]
        self._counted: list[int] | None = None  # the position of the latest evaluation that was counted
        self._evaluations = 0  # since the last round

    def on_train_start(self, *_: Any) -> None:
        for member in self.run.live:
            self._record_lineage(member)
        self._hold_round_if_due()  # the one that a run left out at its end, if a resume has extended it

    def on_update_end(self, *_: Any) -> None:
        clock = self.run.clock
        if clock.evaluated_at == self._counted or not self.run.between_opts:
            return
        self._counted = clock.evaluated_at
        if clock.evaluated_at and clock.evaluated_at[0]:  # a score from the warm-up says nothing of values
            self._evaluations += 1
            self._hold_round_if_due()

    def state_dict(self) -> State:
        return {
            "ancestries": [list(map(asdict, stages)) for stages in self._ancestries],
            "counted": self._counted,
            "evaluations": self._evaluations,
        }

    def load_state_dict(self, state_dict: State) -> None:
        self._ancestries = [[Stage(**stage) for stage in stages] for stages in state_dict["ancestries"]]
        self._counted, self._evaluations = state_dict["counted"], state_dict["evaluations"]

    def _hold_round_if_due(self) -> None:
        run, metric = self.run, self.run.config.evaluation.score
        # After the last update, a copy would part a member's weights from its score.
        if self._evaluations < self._settings.interval or run.finished:
            return
        self._evaluations = 0
        check_weights(run.engine, run.members)
        rng = Random(f"{run.config.seed} {run.clock.updates}")  # so a checkpoint needs no generator
        scores = {m.index: sign_of(metric) * m.recorder.evaluation.get(metric, math.nan) for m in run.live}
        parents = self._settings.exploit(scores, rng)
        for member in run.live:
            row: dict[str, float] = {}
            if member.index in parents:
                self._replace(member, run.members[parents[member.index]], rng)
                row["pbt/parent"] = parents[member.index]
            values = self._ancestries[member.index][-1].values
            member.recorder.write(row | {f"pbt/{key}": value for key, value in values.items()})
        run.engine.follow_schedules(run.opt_steps)

    def _replace(self, member: Member, parent: Member, rng: Random) -> None:
        """Give the member what the parent has learned, and values near the parent's.

        It keeps its own environments, buffer and generators.
        """
        run, ancestry = self.run, self._ancestries[parent.index]
        run.engine.load_state_dict(member.index, copy.deepcopy(run.engine.state_dict(parent.index)))
        member.optimizers.load_state_dict(copy.deepcopy(parent.optimizers.state_dict()))
        member.take_statistics(parent)
        values = self._settings.explore(ancestry[-1].values, rng)
        self._tuned.set(member, values)  # after the copy, which brings the parent's
        self._ancestries[member.index] = [
            *ancestry,
            Stage(member.index, run.opt_steps, run.env_steps, values),
        ]
        self._record_lineage(member)

    def _record_lineage(self, member: Member) -> None:
        member.recorder.facts["pbt"] = asdict(Lineage(self._settings, tuple(self._ancestries[member.index])))
        member.recorder.write_summary("running")
