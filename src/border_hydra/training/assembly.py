"""Putting a pack together, from the start or from a checkpoint, and running it to its end."""

import os
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from border_hydra.agents.weights import load_weights
from border_hydra.config.run import RunConfig
from border_hydra.engine import Engine
from border_hydra.envs.evaluate import Evaluator
from border_hydra.runs import provenance
from border_hydra.runs.console import log, shell_path
from border_hydra.runs.folder import RunFolder
from border_hydra.training import hardware, lightning, signals
from border_hydra.training.callbacks.collect import Collect, Stop
from border_hydra.training.callbacks.evaluate import Evaluate
from border_hydra.training.callbacks.progress import Progress
from border_hydra.training.callbacks.records import FlushRecords, RecordAgentInfo, RecordComputeCost
from border_hydra.training.callbacks.save import Save
from border_hydra.training.clock import Clock
from border_hydra.training.folders import PackFolders
from border_hydra.training.member import Member, check_packable
from border_hydra.training.pack import Pack
from border_hydra.training.result import RunResult, from_summary
from border_hydra.training.task import Task


class Assembly(pl.Callback):
    """As the first callback, it binds the engine to Lightning's optimizers, then opens the folders."""

    def __init__(self, configs: list[RunConfig], task: Task, folders: PackFolders, stack: ExitStack) -> None:
        """Build everything that can refuse the user's input. Nothing is written yet."""
        self._folders = folders
        configs = [replace(config, env=task.config.env) for config in configs]  # it may be the dataset's
        config = configs[0]
        stack.enter_context(hardware.repeatable_torch(config.threads))
        stack.enter_context(lightning.quiet())
        self._device = hardware.choose_device(config.device)
        clock = Clock()
        members = [stack.enter_context(closing(Member(i, c, task, clock))) for i, c in enumerate(configs)]
        check_packable(members)
        if config.init.run and folders.position is None:
            for member in members:
                load_weights(member.agent, RunFolder(config.init.run).weights_dir(config.init.weights))
        self._compile = hardware.choose_compile(config, len(members))
        if "compiled" in folders.earlier[0]:  # a resume keeps its way, unless this machine cannot compile
            self._compile = "auto" if folders.earlier[0]["compiled"] else False
        engine = Engine([member.agent for member in members], self._device, self._compile)
        self.pack = pack = Pack(members, engine, task, clock)

        evaluator = None
        if config.env.id is not None and config.evaluation.episodes > 0:
            evaluator = stack.enter_context(closing(Evaluator(config.env, config.evaluation, task.spaces)))
        cost, users = RecordComputeCost(pack), lightning.user_callbacks(config.callbacks)
        self._stateful: dict[str, pl.Callback] = {"compute_cost": cost, **users}
        self._evaluate = Evaluate(pack, evaluator)
        self._flush = FlushRecords(pack)
        self._progress = Progress(pack)
        self._save = Save(pack, self._stateful, folders.paths)
        collect = [Collect(pack)] if config.online else []
        record = [RecordAgentInfo(pack), cost, self._evaluate, *users.values(), self._flush]
        callbacks = [self, *collect, *record, self._save, self._progress, Stop(pack)]
        pack.trainer = lightning.make_trainer(callbacks)
        members[0].agent.loop = pack

    def train(self) -> list[RunResult]:
        pack, agent = self.pack, self.pack.members[0].agent
        status = "failed"
        try:
            with closing(self._progress):
                pack.trainer.fit(agent, train_dataloaders=lightning.ticks())
            status = self._conclude()
        except Exception as error:
            if not self._folders.all_open:
                raise
            for member in pack.live:
                member.fail(error)
        finally:
            self._folders.close(status)
        return [
            from_summary(path, member.summary(status), signals.requested())
            for path, member in zip(self._folders.paths, pack.members, strict=True)
        ]

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        pack = self.pack
        if self._compile:
            log.info("Compiling the update. The first time, this can take a minute; compile=false skips it.")
        pack.engine.bind(trainer.optimizers)
        inexact = self._restore() if self._folders.position else {}
        self._folders.open(pack, self._device, inexact)
        self._announce(inexact)
        if pack.config.callbacks and (logger := pack.live[0].recorder.tracker.lightning_logger):
            trainer.loggers = [logger]  # for the user's callbacks
        if pack.budget_spent() or signals.requested():
            pack.halt()

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        trainer.loggers = []  # Lightning would close them before the closing evaluation

    def _restore(self) -> dict[int, list[str]]:
        """Returns, by member, the reasons why it will not go on exactly as it would have."""
        pack, states, inexact = self.pack, self._folders.states, {}
        for member in pack.members:
            earlier = self._folders.earlier[member.index]
            if (state := states.get(member.index)) is None:
                member.stay_failed(earlier | {"status": "failed"})
                continue
            pack.engine.load_state_dict(member.index, state["engine"])
            inexact[member.index] = member.load_state_dict(state["member"]) + self._changes_since(earlier)
        shared = next(iter(states.values()))
        pack.clock.load_state_dict(shared["clock"])
        for name, callback in self._stateful.items():
            if shared["callbacks"].get(name):
                callback.load_state_dict(shared["callbacks"][name])
        return inexact

    def _changes_since(self, summary: dict[str, Any]) -> list[str]:
        """What now rounds differently."""
        now = {"threads": self.pack.config.threads, "device": self._device, "versions": provenance.versions()}
        changes = [f"its {name} changed" for name, value in now.items() if summary.get(name, value) != value]
        if summary.get("compiled") and not self.pack.engine.compiled:
            changes.append("it was compiled, and now runs eagerly")
        return changes

    def _announce(self, inexact: dict[int, list[str]]) -> None:
        config, paths = self.pack.config, self._folders.paths
        agent = config.agent_target or config.agent.kind
        task = config.env.id if config.online else config.dataset.source
        task = " and ".join(task) if isinstance(task, tuple) else task
        how = f"{self._device}, {'compiled' if self.pack.engine.compiled else 'eager'}"
        how += f", a pack of {len(paths)}" if len(paths) > 1 else ""
        verb = f"Resuming at opt {self.pack.opt_steps:,}:" if self._folders.position else "Training"
        where = Path(os.path.commonpath([path.resolve() for path in paths]))
        log.info(f"{verb} {agent} on {task} ({how}) in {shell_path(where)}")
        for reason in dict.fromkeys(reason for reasons in inexact.values() for reason in reasons):
            log.warning(f"This resume is not exact: {reason}.")
        if config.env.id is None and config.evaluation.episodes > 0:
            log.warning("The dataset names no environment, so this run cannot evaluate. Give env.id=NAME.")

    def _conclude(self) -> str:
        # The checkpoint comes first, so that extending the run takes back the closing evaluation and flush.
        self._save.save()
        if signals.requested() and not self.pack.budget_spent():
            return "interrupted"
        self._evaluate.evaluate()
        self._flush.flush()
        return "finished"
