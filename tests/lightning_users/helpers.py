"""A task whose evaluations are known beforehand, and fitting with a Trainer of one's own."""

import math

import pytorch_lightning as pl

import border_hydra
from border_hydra.envs.evaluate import Evaluator
from tests.training.tiny import overrides

EVERY_FIVE = ("trainer.eval_interval=5",)
LINEAR = (
    "optimizer.lr=0.1",
    "optimizer.schedule=linear",
    "optimizer.schedule_opts=20",
    "optimizer.warmup_opts=10",
    "optimizer.final_lr_scale=0",
)


def linear_rate(opts, lr=0.1):
    """Of LINEAR, once this many opts are done."""
    return lr * (opts + 1) / 10 if opts < 10 else lr * (max(0, 1 - (opts - 10) / 20) or 0.01)


def stock(name, **arguments):
    key = f"callbacks.{name.lower()}"
    return [
        f"{key}._target_=pytorch_lightning.callbacks.{name}",
        *(f"{key}.{k}={v}" for k, v in arguments.items()),
    ]


def own(cls, **arguments):
    key = f"callbacks.{cls.__name__.lower()}"
    return [
        f"{key}._target_={cls.__module__}.{cls.__name__}",
        *(f"{key}.{k}={v}" for k, v in arguments.items()),
    ]


def agent(cls):
    return f"agent._target_={cls.__module__}.{cls.__name__}"


def script_returns(monkeypatch, *by_seed):
    """Episodes are played as ever, but seed s scores `by_seed[s][n - 1]` within the n-th five opts."""
    play = Evaluator.run

    def run(self, player, *options):
        score = by_seed[player.config.seed][math.ceil(player.agent.loop.opt_steps / 5) - 1]
        return [episode | {"return": score} for episode in play(self, player, *options)]

    monkeypatch.setattr(Evaluator, "run", run)


def fit(run_dir, *given, callbacks=(), resume=False, **flags):
    """Returns the built run and its Trainer. The user's callbacks come first, which must not matter."""
    with border_hydra.build(overrides(*given, f"hydra.run.dir={run_dir}"), resume=resume) as run:
        flags = {
            "max_epochs": -1,
            "default_root_dir": run_dir.parent / "pl",
            "enable_progress_bar": False,
        } | flags
        trainer = pl.Trainer(callbacks=[*callbacks, *run.callbacks], accelerator="cpu", **flags)
        trainer.fit(run.module, run.loader)
    return run, trainer
