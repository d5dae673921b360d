"""Registers `hydra/sweeper=optuna` with Hydra."""

from typing import Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf


class OptunaSweeper(Sweeper):
    """Runs a study, either in a sweep of `border-hydra -m` or under a user's own `@hydra.main`."""

    def __init__(self, **settings: Any) -> None:
        self.settings = {
            key: OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
            for key, value in settings.items()
        }
        self.launcher = None

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context = hydra_context
        self.task_function = task_function
        self.config = config

    def sweep(self, arguments: list[str]) -> None:
        from border_hydra.errors import require

        require("optuna", "optuna", "hydra/sweeper=optuna")
        from border_hydra.sweeps.multirun import SweepLauncher
        from border_hydra.sweeps.study.own_app import run_study
        from border_hydra.sweeps.study.study import start_study

        if isinstance(self.launcher, SweepLauncher):
            start_study(self.launcher.sweep, self.settings, arguments)
        else:
            assert self.hydra_context is not None and self.config is not None
            run_study(self.hydra_context, self.task_function, self.config, self.settings, arguments)
