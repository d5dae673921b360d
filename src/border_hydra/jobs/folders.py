"""Manages the run folders of a pack, the runs that train together. A single run is a pack of one."""

import math
import os
import shlex
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from border_hydra.config.compose.folders import ADDED_DIRS
from border_hydra.console import log
from border_hydra.errors import InputError
from border_hydra.jobs.job import Job
from border_hydra.jobs.plan import Plan
from border_hydra.jobs.result import combine_seeds, from_summary
from border_hydra.runs import checkpoints, migrate, provenance
from border_hydra.runs.folder import RunFolder
from border_hydra.runs.state_file import State
from border_hydra.runs.status import iso_date
from border_hydra.runs.trackers import JOB_SCORE, make_tracker, run_name
from border_hydra.training.hardware import how_compiled
from border_hydra.training.member import Member
from border_hydra.training.recorder import Recorder
from border_hydra.training.run import Run
from border_hydra.training.task import Task


class PackFolders:
    """Locks, reads, opens and closes the members' folders. Every list here is in the members' order."""

    def __init__(self, plan: Plan, task: Task) -> None:
        jobs = plan.jobs
        self.paths = [job.run_dir for job in jobs]
        self.earlier: list[dict[str, Any]] = [{} for _ in jobs]  # the summaries from before a resume
        self.position: checkpoints.Position | None = None  # of the checkpoint to go on from
        self.states: dict[int, State] = {}  # in that checkpoint, of the members that had not failed
        self.all_open = False
        self._plan, self._task = plan, task
        self._locks = ExitStack()
        self._folders = [RunFolder(path) for path in self.paths]
        self._real_paths = [os.path.realpath(path) for path in self.paths]
        self._opened: list[Member] = []

    def __enter__(self) -> "PackFolders":
        """Lock and read the folders if this is a resume. A new run does not touch them until `claim`."""
        with self._locks:
            if self._plan.resume:
                self._lock()
                self._load_checkpoint()
            self._locks = self._locks.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._locks.close()

    def claim(self) -> None:
        """Lock a new run's folders, and check that they hold no run."""
        if not self._plan.resume:
            self._lock()
            for folder in self._folders:
                folder.check_unused()  # another process may have got here first

    def _lock(self) -> None:
        for folder in self._folders:
            self._locks.enter_context(folder.locked())

    def _load_checkpoint(self) -> None:
        task = self._task
        self.earlier = [folder.read_summary() for folder in self._folders]
        self.position, self.states = checkpoints.load_newest([folder.path for folder in self._folders])
        self._check_none_missing()
        for index, state in self.states.items():
            self.states[index] = migrate.checkpoint(state, self._folders[index].stored_spaces(), task.spaces)
        fingerprint = task.dataset.fingerprint if task.dataset else None
        if any(state["dataset"] != fingerprint for state in self.states.values()):
            raise InputError(
                f"The data in {task.config.dataset.source} is not what this run was trained on. "
                "Give the original with dataset.source=PATH, or start again with `border-hydra rerun`."
            )

    def _check_none_missing(self) -> None:
        """Refuse to start over, which erases a folder's progress, if it once had a checkpoint."""
        saved = [
            (path / "last").is_dir() or summary.get("status") in ("finished", "interrupted")
            for path, summary in zip(self.paths, self.earlier, strict=True)
        ]
        # A member that stopped alone wrote its last/ with no checkpoint.
        saved_with_pack = any(
            has_saved and not summary.get("stopped_early")
            for has_saved, summary in zip(saved, self.earlier, strict=True)
        )
        if self.position is None and (all(saved) or saved_with_pack):
            bare = next((path for path in self.paths if not checkpoints.positions(path)), self.paths[0])
            raise InputError(
                f"{bare} had saved its progress, but checkpoints are missing from it or from its pack. "
                "Nothing was changed. Put them back, delete the run and its pack to start over, "
                "or train a new run from its weights: "
                f"{RunFolder(bare).command('rerun')} {shlex.quote(f'init.run={bare}')}"
            )
        for index, state in self.states.items():
            reached, summary = state["clock"]["opt_steps"], self.earlier[index]
            if summary.get("status") in ("finished", "interrupted") and summary["opt_steps"] > reached:
                log.warning(
                    f"{self.paths[index]} goes back from opt {summary['opt_steps']:,} to its checkpoint's."
                )

    def open(self, run: Run, inexact: dict[int, list[str]]) -> None:
        """Write the members' configs, drop what followed the checkpoint, and give each member its recorder.

        `inexact` gives, by member, the reasons why a resume does not go on exactly.
        """
        pack_id = (self.earlier[0].get("pack") or {}).get("id") or uuid.uuid4().hex
        if parent := self._plan.parent:
            RunFolder(parent.run_dir).write_config(run.task.pin(parent.raw))
        raws = [run.task.pin(job.raw) for job in self._plan.jobs]
        facts = {m.index: self._summary_fields(run, m, pack_id, inexact.get(m.index, [])) for m in run.live}
        # config.yaml is what makes a folder a run, so it follows the summaries that tie the pack together.
        for index, own in facts.items():
            if self.position is None:  # a resumed run keeps the spaces.json that its weights go with
                self._folders[index].write_spaces(run.task.spaces)
            start = {"opt_steps": 0, "env_steps": 0} | self.earlier[index] | {"status": "running"}
            self._folders[index].write_summary(start | own)
        for folder, raw in zip(self._folders, raws, strict=True):
            folder.stage_config(raw)
        for folder in self._folders:
            folder.adopt_staged_config()
        for member in run.live:
            index, folder = member.index, self._folders[member.index]
            checkpoints.discard_after(folder.path, self.position)
            group = facts[index]["group"]
            tracker = make_tracker(
                member.config.logger,
                folder.path,
                raws[index],
                name=run_name(folder.path, group),
                group=group,
                state=self.earlier[index].get("tracker"),
                weight_files=member.weight_files,
            )
            state = self.states[index]["recorder"] if self.states else None
            member.recorder = Recorder(
                folder,
                tracker,
                run.clock,
                facts[index],
                state,
                run.config.evaluation.score,
                member.weight_files,
            )
            self._opened.append(member)
            member.recorder.write_summary("running")
        self.states = {}  # lets go of the mapped files
        self.all_open = True

    def close(self, status: str) -> None:
        """Write each member's final summary, and finish its tracker."""
        summaries = dict(enumerate(self.earlier))
        for member in self._opened:
            recorder, summary = member.recorder, member.summary(status)
            try:
                recorder.close()
                recorder.folder.write_summary(summary)
            except OSError as error:
                if member.status != "failed":
                    member.fail(error)
                    summary = member.summary(status)
            summaries[member.index] = summary
        scores = self._job_scores(summaries) if self.all_open else {}
        for member in self._opened:
            recorder, summary, best = member.recorder, summaries[member.index], None
            with suppress(InputError):
                best = recorder.folder.weights_dir("best")
            recorder.tracker.finish(summary | scores.get(member.index, {}), summary["status"], best)
        hints = [member.recorder.tracker.hint for member in self._opened if member.recorder.tracker.hint]
        if hints:
            log.info(hints[0])

    def _job_scores(self, summaries: dict[int, dict[str, Any]]) -> dict[int, dict[str, float]]:
        """Return, by member, the score that a sweep gives its job: with `n_seeds`, the mean over them all."""
        jobs: dict[Path, list[int]] = {}
        for index, folder in enumerate(self._folders):
            jobs.setdefault(folder.job_dir(), []).append(index)
        scores: dict[int, dict[str, float]] = {}
        for path, members in jobs.items():
            if all(summaries[index].get("status") == "finished" for index in members):
                score = combine_seeds(
                    path, [from_summary(self.paths[i], summaries[i]) for i in members]
                ).score
                if score is not None and math.isfinite(score):
                    scores |= {index: {JOB_SCORE: score} for index in members}
        return scores

    @staticmethod
    def _own_env(job: Job, earlier: dict[str, Any]) -> dict[str, Any] | None:
        """Return the `env` section from before a dataset filled it in, for a rerun on other data."""
        if earlier:
            return earlier.get("own_env")
        return job.raw.get("env", {}) if job.config.dataset.source else None

    def _summary_fields(self, run: Run, member: Member, pack_id: str, inexact: list[str]) -> dict[str, Any]:
        """Return the fields of a member's summary.json that are known when training starts."""
        job, earlier = self._plan.jobs[member.index], self.earlier[member.index]
        here = self._real_paths[member.index]
        members = [os.path.relpath(path, here).replace(os.sep, "/") for path in self._real_paths]
        return {
            "seed": member.config.seed,
            "started": earlier.get("started", iso_date(time.time())),
            "planned_opts": member.config.planned_opts,
            "group": earlier.get("group", job.group),
            "diverged": False,
            "device": str(run.engine.device),
            "threads": member.config.threads,
            **how_compiled(run.engine.compiler),
            "pack": {"size": len(members), "index": member.index, "id": pack_id, "members": members},
            "inexact_resumes": [
                *earlier.get("inexact_resumes", []),
                *({"opt_steps": run.opt_steps, "reason": reason} for reason in inexact),
            ],
            "dataset_fingerprint": run.task.dataset and run.task.dataset.fingerprint,
            "own_env": self._own_env(job, earlier),
            "config_dirs": list(ADDED_DIRS),
            "versions": provenance.versions(),
            "git_commit": provenance.git_commit(Path.cwd()),
        }
