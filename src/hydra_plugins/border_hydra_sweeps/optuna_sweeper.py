"""`hydra/sweeper=optuna`."""

from typing import Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf


class OptunaSweeper(Sweeper):
    def __init__(self, **settings: Any) -> None:
        self.settings = {
            key: OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
            for key, value in settings.items()
        }
        self.launcher = None

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context = hydra_context
        self.config = config

    def sweep(self, arguments: list[str]) -> None:
        from border_hydra.sweeps.multirun import SweepLauncher
        from border_hydra.sweeps.study import start_study

        if not isinstance(self.launcher, SweepLauncher):
            raise TypeError("This sweeper runs only the sweeps of `border-hydra -m`.")
        start_study(self.launcher.sweep, self.settings, arguments)
