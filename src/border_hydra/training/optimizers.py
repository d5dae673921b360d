"""The optimizers and schedulers that a member's `configure_optimizers` returns."""

import warnings
from typing import Any

from pytorch_lightning.utilities.types import LRSchedulerConfig

from border_hydra.agents.core.base import Agent
from border_hydra.errors import InputError
from border_hydra.runs.state_file import State, check_storable
from border_hydra.schedule import drop_decay, has_schedule
from border_hydra.training.lightning.internals import parse_optimizers


class Optimizers:
    """Holds a member's optimizers, and steps its schedulers unless the user's code already has."""

    def __init__(self, agent: Agent, configured: Any) -> None:
        self.optimizers, self.schedulers = parse_optimizers(configured)
        self._seen = [self._position(config) for config in self.schedulers]
        for config in self.schedulers:
            name = f"{type(agent).__name__}'s {type(config.scheduler).__name__}"
            try:
                check_storable(config.scheduler.state_dict(), name)
            except TypeError as error:
                raise InputError(f"{error} Return a scheduler whose state_dict is plain data.") from error
            drop_decay(config.scheduler.optimizer)
            if has_schedule(config.scheduler.optimizer):
                raise InputError(f"{name} and optimizer.warmup_opts would both set the rate. Keep one.")

    def for_lightning(self) -> Any:
        """Return them for Lightning, without the keys that it would warn it ignores."""
        kept = [{"scheduler": c.scheduler, "name": c.name, "interval": c.interval} for c in self.schedulers]
        return self.optimizers, kept

    def step(self, interval: str, count: int, metrics: dict[str, Any]) -> None:
        """Step the schedulers due after the `count`-th update ("step") or evaluation ("epoch")."""
        for i, config in enumerate(self.schedulers):
            if config.interval != interval or count % config.frequency:
                continue
            if self._position(config) == self._seen[i]:
                self._step_one(config, metrics)
            self._seen[i] = self._position(config)

    def state_dict(self) -> State:
        return {"schedulers": [c.scheduler.state_dict() for c in self.schedulers], "seen": self._seen}

    def load_state_dict(self, state: State) -> None:
        for config, own in zip(self.schedulers, state["schedulers"], strict=True):
            config.scheduler.load_state_dict(own)
        self._seen = list(state["seen"])

    def rates(self, agent: Agent) -> dict[str, float]:
        """Return the learning rates by phase: lr/PHASE, and lr/PHASE_1 for a second group."""
        groups = [(phase, i) for phase in agent.phases() for i in range(len(phase.groups))]
        rates = {}
        for (phase, i), optimizer in zip(groups, self.optimizers, strict=True):
            scale = agent.get_buffer(phase.lr_scale).item() if phase.lr_scale else 1.0
            name = f"lr/{phase.name}_{i}" if i else f"lr/{phase.name}"
            rates[name] = float(optimizer.param_groups[0]["lr"]) * scale
        return rates

    @staticmethod
    def _step_one(config: LRSchedulerConfig, metrics: dict[str, Any]) -> None:
        scheduler: Any = config.scheduler
        if not config.reduce_on_plateau:
            with warnings.catch_warnings():  # the engine steps without calling `optimizer.step`
                warnings.filterwarnings("ignore", r"Detected call of `lr_scheduler.step\(\)` before")
                scheduler.step()
        elif config.monitor in metrics:
            scheduler.step(float(metrics[config.monitor]))
        elif config.strict:
            raise InputError(
                f"{type(scheduler).__name__} monitors {config.monitor}. Choose one of: {', '.join(metrics)}."
            )

    @staticmethod
    def _position(config: LRSchedulerConfig) -> Any:
        return getattr(config.scheduler, "last_epoch", None)


def single_or_list(items: list[Any]) -> Any:
    """Return None, the only item or the list, as `LightningModule.optimizers` does."""
    return (items[0] if len(items) == 1 else items) or None
