"""Whether the batched workloads learn their tasks with the very settings that are timed."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.markdown import table
from benchmarks.peers import ROOT
from benchmarks.speed.contender import environment
from benchmarks.speed.overrides import overrides
from benchmarks.speed.workloads import WORKLOADS

# Rollouts to train for, and the return to reach. CartPole's is Gymnasium's threshold.
MARKS = {"ppo-cartpoles": (60, 475.0), "ppo-pucks": (40, 85.0)}
EPISODES = 100


def final_return(name: str, folder: Path) -> float:
    opts = MARKS[name][0]
    words = [*overrides(WORKLOADS[name], opts, folder), "compile=true", f"hydra.run.dir='{folder}'"]
    words += [f"evaluation.episodes={EPISODES}", f"trainer.eval_interval={opts}"]
    command = [sys.executable, "-m", "border_hydra", *words]
    done = subprocess.run(command, cwd=ROOT, env=environment(None), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{name} failed:\n{done.stderr[-3000:]}")
    rows = map(json.loads, (folder / "metrics.jsonl").read_text("utf-8").splitlines())
    return [float(row["eval/return"]) for row in rows if "eval/return" in row][-1]


def check_learning(scratch: Path) -> str:
    rows = []
    for name, (opts, mark) in MARKS.items():
        found, steps = final_return(name, scratch / f"learn-{name}"), opts * WORKLOADS[name].steps_per_tick
        rows.append([name, f"{steps:,}", f"{found:.1f}", f"{mark:.0f}", "yes" if found >= mark else "**no**"])
    return table(["workload", "env steps", f"return over {EPISODES} episodes", "mark", "learned"], rows)
