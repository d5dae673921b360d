"""The callbacks that gather training metrics and write them out, each at its interval."""

from typing import Any

from border_hydra.runs.state_file import State
from border_hydra.training.callbacks.base import RunCallback
from border_hydra.training.divergence import check_critics, check_losses
from border_hydra.training.run import Run


class RecordAgentInfo(RunCallback):
    """Gathers the latest losses and diagnostics at each `record_agent_info_interval`."""

    def on_opt_end(self, *_: Any) -> None:
        if self.due(self.config.record_agent_info_interval):
            check_losses(self.run.engine, self.run.members)
            check_critics(self.run.engine, self.run.members, self.run.task)
            metrics = self.run.engine.metrics()
            for member in self.run.live:
                own = metrics[member.index]
                member.recorder.gather(own)
                for name, plain in self.run.engine.shared_names.items():  # the plain name pools the phases
                    if name in own:
                        member.recorder.gather({plain: own[name]})
                member.recorder.gather(member.agent.diagnostics())


class RecordComputeCost(RunCallback):
    """Gathers the pack's mean time per opt and per env step at each `record_compute_cost_interval`."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._before = {"time/opt_ms": [0.0, 0.0], "time/env_step_ms": [0.0, 0.0]}  # seconds, count

    def on_opt_end(self, *_: Any) -> None:
        if not self.due(self.config.record_compute_cost_interval):
            return
        clock = self.run.clock
        now = {
            "time/opt_ms": [clock.seconds["update_s"], clock.opt_steps],
            "time/env_step_ms": [clock.seconds["env_s"], clock.env_steps],
        }
        means = {
            name: 1e3 * (seconds - self._before[name][0]) / (count - self._before[name][1])
            for name, (seconds, count) in now.items()
            if count > self._before[name][1]
        }
        self._before = now
        for member in self.run.live:
            member.recorder.gather(means)

    def state_dict(self) -> State:
        return self._before

    def load_state_dict(self, state_dict: State) -> None:
        self._before = state_dict


class FlushRecords(RunCallback):
    """Writes the gathered metrics at each `flush_record_interval`, and what `self.log` was given."""

    last = True

    def on_opt_end(self, *_: Any) -> None:
        if self.due(self.config.flush_record_interval):
            self.flush()

    def on_update_end(self, *_: Any) -> None:
        self.run.logs.flush(thin=True)

    def on_idle_env_step(self, *_: Any) -> None:
        self.run.logs.flush()

    def flush(self, closing: bool = False) -> None:
        """Write what was gathered, with the learning rates. A closing flush never writes those alone."""
        self.run.logs.publish([member.recorder.flush(member.rates(), closing) for member in self.run.live])
