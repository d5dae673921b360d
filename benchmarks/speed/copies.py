"""Whether time and memory grow any faster than the number of copies of a batched simulator."""

from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.markdown import table
from benchmarks.speed.contender import launch
from benchmarks.speed.workloads import WORKLOADS

WORKLOAD, TIMES, WINDOWS = "ppo-cartpoles", 10, 5


def time_copies(scratch: Path) -> str:
    """The two runs take turns. Their minibatches are alike, and so are the env steps of their windows."""
    rollout = WORKLOADS[WORKLOAD].rollout
    assert rollout
    with launch("compiled", WORKLOAD, 1, 0, scratch, None, []):
        pass  # fills the compile cache, or compiling would set the first run's peak
    with ExitStack() as stack:
        runs = {}
        for times in (1, TIMES):
            sizes = [f"env.n_envs={times * rollout.n_envs}", f"trainer.opt_interval={times * rollout.size}"]
            run, _ = stack.enter_context(
                launch("compiled", WORKLOAD, TIMES // times, WINDOWS, scratch, None, sizes)
            )
            run.report()
            runs[times] = run
        turns = [{times: run.take_turn() for times, run in runs.items()} for _ in range(WINDOWS)]
    rows = [
        [
            f"{times * rollout.n_envs:,}",
            f"{1e6 * median(turn[times][0] for turn in turns) / (TIMES * rollout.size):.2f}",
            f"{turns[-1][times][1]:.0f}",
        ]
        for times in runs
    ]
    return table(["copies", "µs per env step", "peak MB"], rows)
