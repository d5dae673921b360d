"""What the trainer's own callbacks share."""

import pytorch_lightning as pl

from border_hydra.training.pack import Pack


class PackCallback(pl.Callback):
    def __init__(self, pack: Pack) -> None:
        self.pack = pack
        self.config = pack.config.trainer

    def due(self, interval: int | None) -> bool:
        """Whether the opt that has just ended is one of N, 2N, …"""
        return interval is not None and self.pack.opt_steps % interval == 0
