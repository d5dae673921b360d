"""Registers `hydra/sweeper=pbt` with Hydra."""

from typing import Any

from hydra.plugins.sweeper import Sweeper
from omegaconf import OmegaConf


class PbtSweeper(Sweeper):
    """Runs population-based training in a sweep of `border-hydra -m`."""

    def __init__(self, **settings: Any) -> None:
        self.settings = {
            key: OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
            for key, value in settings.items()
        }
        self.launcher = None

    def setup(self, **_: Any) -> None:
        """Do nothing, since the sweep has Hydra's context and the config."""

    def sweep(self, arguments: list[str]) -> None:
        from border_hydra.errors import InputError
        from border_hydra.sweeps.multirun import SweepLauncher
        from border_hydra.sweeps.pbt.start import start_populations

        if not isinstance(self.launcher, SweepLauncher):
            raise InputError(
                "hydra/sweeper=pbt trains its members as one pack, so it cannot call your own @hydra.main "
                "for each. Use `border-hydra -m` with --config-dir, or hydra/sweeper=optuna."
            )
        start_populations(self.launcher.sweep, self.settings, arguments)
