"""Kills real training processes at seeded moments, resumes them, and compares with an unbroken run."""

import json
import multiprocessing
import os
import random
import signal
import sys
import time
from collections import Counter
from contextlib import suppress

from border_hydra.commands.main import main
from tests.training.tiny import outcome, overrides

# Each process is forked from one that has imported Lightning already, which saves seconds per kill.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["border_hydra.jobs.build", "tests.training.kills"])
PATIENCE = 900  # seconds


SIGNALS = {"SIGTERM": signal.SIGTERM, "SIGHUP": signal.SIGHUP, "SIGINT with no reader": signal.SIGINT}
KINDS = ("SIGKILL", "SIGTERM", "SIGKILL in a save", "SIGHUP", "SIGINT with no reader")


def _command(argv, log):
    """With no log, its output goes into a pipe whose reader is gone."""
    if log is None:
        reader, out = os.pipe()
        os.close(reader)
    else:
        out = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(out, 1)
    os.dup2(out, 2)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may be under nohup
    sys.exit(main(argv))


def start(argv, log):
    process = CONTEXT.Process(target=_command, args=(argv, log))
    process.start()
    return process


def finish(process, log, expected):
    process.join(PATIENCE)
    status = process.exitcode
    process.kill()
    assert status in expected, f"exit status {status}:\n{log.read_text()[-3000:]}"


def wait_for(condition, process, pause=0.002):
    deadline = time.monotonic() + PATIENCE
    while process.is_alive() and not condition():
        assert time.monotonic() < deadline
        time.sleep(pause)
    return process.is_alive()


def opts_written(member, since):
    """How far the process started at `since` has got, by its metrics."""
    try:
        if (member / "metrics.jsonl").stat().st_mtime_ns <= since:
            return -1
        return json.loads((member / "metrics.jsonl").read_bytes().splitlines()[-1])["opt_steps"]
    except (OSError, IndexError, ValueError):
        return -1


def half_written(members, since):
    """Whether a checkpoint, last/ or best/ is being written by the process started at `since`."""
    try:
        staged = ("checkpoints/.*.partial", ".last.partial", ".best.partial")
        files = [file for member in members for pattern in staged for file in member.glob(pattern)]
        return any(file.stat().st_mtime_ns > since for file in files)
    except OSError:
        return False


def kill_and_compare(folder, given, kills, seed, opts=240):
    """Returns how many kills of each kind found the process at work."""
    rng, counts = random.Random(seed), Counter()
    folder.mkdir(parents=True, exist_ok=True)
    log, run, whole = folder / "log", folder / "run", folder / "whole"
    intervals = ("trainer.save_interval=13", "trainer.eval_interval=50", "trainer.flush_record_interval=4")
    argv = overrides(f"trainer.max_opts={opts}", *intervals, *given)
    finish(start([*argv, f"hydra.run.dir={whole}"], log), log, {0})
    names = [path.name for path in sorted(whole.glob("seed-*"))] or [""]
    members = [run / name for name in names]

    argv = [*argv, f"hydra.run.dir={run}"]
    kinds = [KINDS[i % len(KINDS)] for i in range(kills)]
    rng.shuffle(kinds)
    for kind, moment in zip(kinds, sorted(rng.sample(range(opts * 3 // 4), kills)), strict=True):
        since, process = time.time_ns(), start(argv, None if "no reader" in kind else log)
        alive = wait_for(lambda: opts_written(members[-1], since) >= moment, process)  # noqa: B023
        time.sleep(rng.uniform(0, 0.02))
        if alive and kind == "SIGKILL in a save":
            alive = wait_for(lambda: half_written(members, since), process, pause=0)  # noqa: B023
        if alive:
            with suppress(ProcessLookupError):
                os.kill(process.pid, SIGNALS.get(kind, signal.SIGKILL))
        finish(process, log, {0, 128 + SIGNALS[kind] if kind in SIGNALS else -signal.SIGKILL})
        if process.exitcode != 0:
            killed = "SIGKILL in a save" if half_written(members, since) else "SIGKILL"
            counts[kind if kind in SIGNALS else killed] += 1
        argv = ["resume", str(run), "--trust"]
    finish(start(argv, log), log, {0})
    for name in names:
        assert outcome(run / name) == outcome(whole / name), f"{run / name} differs from {whole / name}"
    return counts
