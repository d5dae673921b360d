"""The counters and timers that a pack's members share."""

import time
from typing import Literal

from border_hydra.runs.state_file import State


class Clock:
    """Counts updates, opts, env steps and epochs, and the seconds spent on each kind of work."""

    def __init__(self) -> None:
        self.updates = 0
        self.opt_steps = 0
        self.env_steps = 0
        self.refill_until = 0  # the env step up to which a buffer that was not saved is filled again
        self.epochs = 0  # Lightning's, each of which ends with an evaluation
        self.epoch: Literal["new", "running", "evaluated"] = "new"
        self.epoch_began = 0  # at this many updates
        self.evaluated_at: list[int] | None = None  # the updates and env steps of the latest evaluation
        self.seconds = {"update_s": 0.0, "env_s": 0.0, "eval_s": 0.0, "save_s": 0.0}
        self._started = time.perf_counter()

    def wall_seconds(self) -> float:
        """Return the time spent training, without the breaks between a stop and its resume."""
        return time.perf_counter() - self._started

    def stamp(self) -> dict[str, float]:
        """Return the counters with which every row of metrics begins."""
        wall = round(self.wall_seconds(), 3)
        return {"opt_steps": self.opt_steps, "env_steps": self.env_steps, "time/wall_s": wall}

    def timings(self) -> dict[str, float]:
        seconds = {"wall_s": self.wall_seconds(), **self.seconds}
        return {name: round(value, 3) for name, value in seconds.items()}

    def state_dict(self) -> State:
        return {
            "updates": self.updates,
            "opt_steps": self.opt_steps,
            "env_steps": self.env_steps,
            "refill_until": self.refill_until,
            "epochs": [self.epochs, self.epoch, self.epoch_began],
            "evaluated_at": self.evaluated_at,
            "seconds": self.seconds,
            "wall_s": self.wall_seconds(),
        }

    def load_state_dict(self, state: State) -> None:
        self.updates = state["updates"]
        self.opt_steps, self.env_steps = state["opt_steps"], state["env_steps"]
        self.refill_until = state["refill_until"]
        self.epochs, self.epoch, self.epoch_began = state["epochs"]
        self.evaluated_at = state["evaluated_at"]
        self.seconds = dict(state["seconds"])
        self._started = time.perf_counter() - state["wall_s"]
