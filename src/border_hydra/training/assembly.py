"""Putting a pack together, from the start or from a checkpoint, and running it to its end."""

import os
import uuid
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytorch_lightning as pl

from border_hydra.agents.weights import load_weights
from border_hydra.config.folders import ADDED_DIRS
from border_hydra.config.resolve import resolve
from border_hydra.engine import Engine
from border_hydra.envs.evaluate import Evaluator
from border_hydra.errors import InputError
from border_hydra.runs import checkpoints, provenance
from border_hydra.runs.console import log, shell_path
from border_hydra.runs.folder import RunFolder
from border_hydra.runs.state_file import State
from border_hydra.runs.trackers import make_tracker
from border_hydra.training import hardware, lightning, signals
from border_hydra.training.callbacks.collect import Collect, Stop
from border_hydra.training.callbacks.evaluate import Evaluate
from border_hydra.training.callbacks.progress import Progress
from border_hydra.training.callbacks.records import FlushRecords, RecordAgentInfo, RecordComputeCost
from border_hydra.training.callbacks.save import Save
from border_hydra.training.clock import Clock
from border_hydra.training.member import Member, check_packable
from border_hydra.training.pack import Pack
from border_hydra.training.recorder import Recorder
from border_hydra.training.result import RunResult, from_summary
from border_hydra.training.task import Task

if TYPE_CHECKING:
    from border_hydra.training.jobs import Job


class Assembly(pl.Callback):
    """As the first callback, it binds the engine to Lightning's optimizers, then opens the folders."""

    def __init__(self, jobs: "list[Job]", task: Task, resume: bool, stack: ExitStack) -> None:
        """Build everything that can refuse the user's input. Nothing is written yet."""
        self._jobs = jobs
        self._folders = [RunFolder(job.run_dir) for job in jobs]
        self._earlier = [folder.read_summary() if resume else {} for folder in self._folders]
        self._position: checkpoints.Position | None = None
        self._states: dict[int, State] = {}
        self._opened: list[Member] = []
        configs = [resolve(job.raw) for job in jobs]
        config = configs[0]
        stack.enter_context(hardware.repeatable_torch(config.threads))
        stack.enter_context(lightning.quiet())
        self._device = hardware.choose_device(config.device)
        clock = Clock()
        members = [stack.enter_context(closing(Member(i, c, task, clock))) for i, c in enumerate(configs)]
        check_packable(members)
        if config.init.run and not any(checkpoints.positions(job.run_dir) for job in jobs):
            for member in members:
                load_weights(member.agent, RunFolder(config.init.run).weights_dir(config.init.weights))
        self._compile = self._earlier[0].get("compiled", hardware.choose_compile(config, len(jobs)))
        engine = Engine([member.agent for member in members], self._device, self._compile)
        self.pack = pack = Pack(members, engine, task, clock, on_cuda=self._device != "cpu")

        evaluator = None
        if config.env.id is not None and config.evaluation.episodes > 0:
            evaluator = stack.enter_context(closing(Evaluator(config.env, config.evaluation, task.spaces)))
        cost, users = RecordComputeCost(pack), lightning.user_callbacks(config.callbacks)
        self._stateful: dict[str, pl.Callback] = {"compute_cost": cost, **users}
        self._evaluate, self._flush, self._progress = (
            Evaluate(pack, evaluator),
            FlushRecords(pack),
            Progress(pack),
        )
        self._save = Save(pack, self._stateful, [job.run_dir for job in jobs])
        collect = [Collect(pack)] if config.online else []
        record = [RecordAgentInfo(pack), cost, self._evaluate, *users.values(), self._flush]
        pack.trainer = lightning.make_trainer(
            [self, *collect, *record, self._save, self._progress, Stop(pack)]
        )
        members[0].agent.loop = pack

    def read_checkpoint(self) -> None:
        self._position, self._states = checkpoints.load_newest([folder.path for folder in self._folders])
        dataset = self.pack.task.dataset
        if any(state["dataset"] != (dataset and dataset.fingerprint) for state in self._states.values()):
            raise InputError(
                f"The data in {self.pack.config.dataset.source} is not what this run was trained on. "
                "Give the original with dataset.source=PATH, or start again with `border-hydra rerun`."
            )

    def train(self) -> list[RunResult]:
        pack, agent = self.pack, self.pack.members[0].agent
        status = "failed"
        try:
            with closing(self._progress):
                pack.trainer.fit(agent, train_dataloaders=lightning.ticks())
            status = self._conclude()
        except Exception as error:
            if len(self._opened) < len(self._expected()):
                raise
            for member in pack.live:
                member.fail(error)
        finally:
            self._close_records(status)
        return [
            from_summary(job.run_dir, member.summary(status), signals.requested())
            for job, member in zip(self._jobs, pack.members, strict=True)
        ]

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        pack = self.pack
        if self._compile:
            log.info("Compiling the update. The first time, this can take a minute; compile=false skips it.")
        pack.engine.bind(trainer.optimizers)
        inexact = self._restore() if self._states else {}
        self._open_folders(inexact)
        self._announce(inexact)
        if pack.config.callbacks and (logger := pack.live[0].recorder.tracker.lightning_logger):
            trainer.loggers = [logger]  # for the user's callbacks
        if pack.budget_spent() or signals.requested():
            pack.halt()

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        trainer.loggers = []  # Lightning would close them before the closing evaluation

    def _expected(self) -> list[Member]:
        """The members that train now: not those that had failed before the checkpoint."""
        return [member for member in self.pack.members if not self._states or member.index in self._states]

    def _restore(self) -> dict[int, list[str]]:
        pack, inexact = self.pack, {}
        now = {"threads": pack.config.threads, "device": self._device, "versions": provenance.versions()}
        for member in pack.members:
            earlier = self._earlier[member.index]
            if (state := self._states.get(member.index)) is None:
                member.stay_failed(earlier | {"status": "failed"})
                continue
            pack.engine.load_state_dict(member.index, state["engine"])
            changed = [
                f"its {name} changed" for name, value in now.items() if earlier.get(name, value) != value
            ]
            inexact[member.index] = member.load_state_dict(state["member"]) + changed
        shared = next(iter(self._states.values()))
        pack.clock.load_state_dict(shared["clock"])
        for name, callback in self._stateful.items():
            if shared["callbacks"].get(name):
                callback.load_state_dict(shared["callbacks"][name])
        return inexact

    def _facts(self, member: Member, pack_id: str, inexact: list[str]) -> dict[str, Any]:
        job, earlier = self._jobs[member.index], self._earlier[member.index]
        here = job.run_dir.resolve()
        members = [Path(os.path.relpath(other.run_dir.resolve(), here)).as_posix() for other in self._jobs]
        return {
            "seed": member.config.seed,
            "group": earlier.get("group", job.group),
            "device": self._device,
            "threads": member.config.threads,
            "compiled": self.pack.engine.compiled,
            "pack": {"size": len(members), "index": member.index, "id": pack_id, "members": members},
            "inexact_resumes": [
                *earlier.get("inexact_resumes", []),
                *({"opt_steps": self.pack.opt_steps, "reason": reason} for reason in inexact),
            ],
            "config_dirs": list(ADDED_DIRS),
            "versions": provenance.versions(),
            "git_commit": provenance.git_commit(Path.cwd()),
        }

    def _open_folders(self, inexact: dict[int, list[str]]) -> None:
        pack, members = self.pack, self._expected()
        pack_id = (self._earlier[0].get("pack") or {}).get("id") or uuid.uuid4().hex
        facts = {m.index: self._facts(m, pack_id, inexact.get(m.index, [])) for m in members}
        # config.yaml is what makes a folder a run, so it follows the summaries that tie the pack together.
        for member in members:
            earlier = self._earlier[member.index]
            self._folders[member.index].write_spaces(pack.task.spaces)
            start = {"opt_steps": 0, "env_steps": 0} | earlier | {"status": "running"}
            self._folders[member.index].write_summary(start | facts[member.index])
        for folder, job in zip(self._folders, self._jobs, strict=True):
            folder.stage_config(job.raw)
        for folder in self._folders:
            folder.adopt_staged_config()
        for member in members:
            index, folder = member.index, self._folders[member.index]
            checkpoints.discard_after(folder.path, self._position)
            group, name = facts[index]["group"], folder.path.resolve().name
            tracker = make_tracker(
                member.config.logger,
                folder.path,
                self._jobs[index].raw,
                name=f"{group}/{name}" if group else name,
                group=group,
                state=self._earlier[index].get("tracker"),
            )
            state = self._states[index]["recorder"] if self._states else None
            member.recorder = Recorder(folder, tracker, pack.clock, facts[index], state)
            self._opened.append(member)
            member.recorder.write_summary("running")
        self._states = {index: {} for index in self._states}  # lets go of the mapped files

    def _announce(self, inexact: dict[int, list[str]]) -> None:
        config, jobs = self.pack.config, self._jobs
        agent = config.agent_target or config.agent.kind
        task = config.env.id if config.online else config.dataset.source
        task = " and ".join(task) if isinstance(task, tuple) else task
        how = f"{self._device}, {'compiled' if self.pack.engine.compiled else 'eager'}"
        how += f", a pack of {len(jobs)}" if len(jobs) > 1 else ""
        verb = f"Resuming at opt {self.pack.opt_steps:,}:" if self._states else "Training"
        where = Path(os.path.commonpath([job.run_dir.resolve() for job in jobs]))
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

    def _close_records(self, status: str) -> None:
        for member in self._opened:
            recorder, summary = member.recorder, member.summary(status)
            try:
                recorder.close()
                recorder.folder.write_summary(summary)
            except OSError as error:
                if not member.failed:
                    member.fail(error)
                    summary = member.summary(status)
            best = None
            with suppress(InputError):
                best = recorder.folder.weights_dir("best")
            recorder.tracker.finish(summary, summary["status"], best)
        hints = [member.recorder.tracker.hint for member in self._opened if member.recorder.tracker.hint]
        if hints:
            log.info(hints[0])
