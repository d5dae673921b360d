"""`warmup_period`, `opt_interval` and the budget."""

from typing import Any

from border_hydra.training import signals
from border_hydra.training.callbacks.base import PackCallback


class Collect(PackCallback):
    """Steps the environment until an opt is due."""

    def on_train_batch_start(self, *_: Any) -> None:
        pack = self.pack
        if not pack.between_opts:
            return
        while not pack.halted:
            pack.step_envs()
            if pack.env_steps >= self.config.warmup_period and pack.env_steps % self.config.opt_interval == 0:
                return
            pack.call("on_idle_env_step")
            if pack.budget_spent() or signals.requested():
                pack.halt()


class Stop(PackCallback):
    """`max_opts`, `max_env_steps` and signals."""

    def on_update_end(self, *_: Any) -> None:
        if self.pack.budget_spent() or signals.requested():
            self.pack.halt()
