"""`record_agent_info_interval`, `record_compute_cost_interval` and `flush_record_interval`."""

from typing import Any

from border_hydra.runs.state_file import State
from border_hydra.training.callbacks.base import PackCallback
from border_hydra.training.pack import Pack


class RecordAgentInfo(PackCallback):
    def on_opt_end(self, *_: Any) -> None:
        if self.due(self.config.record_agent_info_interval):
            self.pack.check_losses()
            metrics = self.pack.engine.metrics()
            for member in self.pack.live:
                member.recorder.gather(metrics[member.index] | member.agent.diagnostics())


class RecordComputeCost(PackCallback):
    """The mean time per opt and per env step since the last such record; in a pack, for all members."""

    def __init__(self, pack: Pack) -> None:
        super().__init__(pack)
        self._before = {"time/opt_ms": [0.0, 0.0], "time/env_step_ms": [0.0, 0.0]}  # seconds, count

    def on_opt_end(self, *_: Any) -> None:
        if not self.due(self.config.record_compute_cost_interval):
            return
        clock = self.pack.clock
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
        for member in self.pack.live:
            member.recorder.gather(means)

    def state_dict(self) -> State:
        return self._before

    def load_state_dict(self, state_dict: State) -> None:
        self._before = state_dict


class FlushRecords(PackCallback):
    def on_opt_end(self, *_: Any) -> None:
        if self.due(self.config.flush_record_interval):
            self.flush()

    def flush(self) -> None:
        for member in self.pack.live:
            member.recorder.flush()
