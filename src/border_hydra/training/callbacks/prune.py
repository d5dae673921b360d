"""Reporting scores to a hyperparameter search, and ending the members that it prunes."""

import math
from typing import Any

from border_hydra.config.score import sign_of
from border_hydra.training.callbacks.base import RunCallback
from border_hydra.training.callbacks.end import StopMembers
from border_hydra.training.pruner import Pruner
from border_hydra.training.run import Run


class Prune(RunCallback):
    last = True

    def __init__(self, run: Run, pruner: Pruner, stop_members: StopMembers) -> None:
        super().__init__(run)
        self._pruner, self._stop_members = pruner, stop_members

    def on_update_end(self, *_: Any) -> None:
        run, clock, metric = self.run, self.run.clock, self.run.config.evaluation.score
        # A score from the warm-up says nothing of a trial's settings.
        if not clock.updates or clock.evaluated_at != [clock.updates, clock.env_steps]:
            return
        members = {member.recorder.folder.path: member for member in run.live}
        scores = {
            path: sign_of(metric) * member.recorder.evaluation.get(metric, math.nan)
            for path, member in members.items()
        }
        for path in self._pruner((clock.updates, clock.env_steps), scores, run.finished):
            self._stop_members.finish(members[path], "pruned")

    on_idle_env_step = on_update_end
