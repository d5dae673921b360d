"""Lightning's loop over batches, without the steps that do nothing in our runs.

The stock loop enters a profiler for every hook of every callback, inspects `training_step`'s signature and
asks about schedulers and validation, which takes as long as a small network's whole update.
"""

from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loops.training_epoch_loop import _TrainingEpochLoop

from border_hydra.agents.base import Agent

# An agent with its own version of one of these gets the stock loop.
_AGENT_HOOKS = ("on_before_batch_transfer", "on_train_batch_start", "training_step")


class BatchLoop(_TrainingEpochLoop):
    """Calls the hooks that the stock loop would, in its order, with its arguments and its counters."""

    def run(self, data_fetcher: Any) -> None:
        trainer, module = self.trainer, self.trainer.lightning_module
        if any(getattr(type(module), name) is not getattr(Agent, name) for name in _AGENT_HOOKS):
            return super().run(data_fetcher)
        self.reset()
        progress, connector, logged = self.batch_progress, trainer._logger_connector, self._results
        starts, ends = self._hooks("on_train_batch_start"), self._hooks("on_train_batch_end")
        state = vars(module)  # `self.log` asks which hook is running, and a Module's __setattr__ is slow
        while not trainer.should_stop:
            index = progress.current.ready
            progress.increment_ready()
            connector._first_loop_iter = index == 0
            logged.batch, logged.batch_size = index, None

            state["_current_fx_name"] = "on_train_batch_start"
            for hook in starts:
                hook(trainer, module, index, index)
            progress.increment_started()

            state["_current_fx_name"] = "training_step"
            module.training_step(index, index)
            progress.increment_processed()

            state["_current_fx_name"] = "on_train_batch_end"
            outputs: dict[str, Any] = {}
            for hook in ends:
                hook(trainer, module, outputs, index, index)
            module.on_train_batch_end(outputs, index, index)
            progress.increment_completed()

            if logged:
                connector.on_batch_end()
                connector.update_train_step_metrics()
            self._batches_that_stepped += 1
        state["_current_fx_name"] = None
        self._save_loggers_on_train_batch_end()

    def _hooks(self, name: str) -> list[Callable[..., None]]:
        """The callbacks' methods of this name, without those that are still Lightning's empty one."""
        hooks = [getattr(callback, name) for callback in self.trainer.callbacks]  # type: ignore[attr-defined]
        return [hook for hook in hooks if getattr(hook, "__func__", None) is not getattr(pl.Callback, name)]
