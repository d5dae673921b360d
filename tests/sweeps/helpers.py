import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from border_hydra.commands.main import main

USER = Path(__file__).parent / "user"
TINY = ["debug=default", "network.units=[8]", "agent.batch_size=8", "device=cpu"]


def sweep(folder, *overrides):
    return main(["-m", *TINY, *overrides, f"hydra.sweep.dir={folder}"])


def resume(folder, *overrides):
    return main(["resume", str(folder), *overrides])


def fault(marker, action, target="self"):
    """Arguments that add sweep_faults.Once to every job."""
    settings = {"_target_": "sweep_faults.Once", "marker": marker, "action": action, "target": target}
    return [f"--config-dir={USER}", *(f"callbacks.fault.{key}={value}" for key, value in settings.items())]


def command(*arguments, cwd, env=None, pid_file=None):
    """The real program, in a process group of its own."""
    with subprocess.Popen(
        [sys.executable, "-m", "border_hydra", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        if pid_file:
            pid_file.write_text(str(process.pid))
        try:
            out, err = process.communicate(timeout=500)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(arguments, process.returncode, out, err)


def summary(run):
    return json.loads((run / "summary.json").read_text())


def statuses(folder, count):
    runs = [folder / str(number) for number in range(count)]
    return [summary(run)["status"] if (run / "summary.json").exists() else None for run in runs]


def weights(run):
    files = {file.name: file.read_bytes() for file in (run / "last").iterdir()}
    assert files
    return files


def all_weights(folder, count):
    return [weights(folder / str(number)) for number in range(count)]
