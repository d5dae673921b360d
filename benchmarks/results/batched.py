"""Learning through EnvPool, on a team, and through ALE's batched emulator."""

import contextlib
import io
import json
from collections.abc import Sequence
from pathlib import Path

from benchmarks.markdown import table
from benchmarks.results.protocol import FINAL_EPISODES, final_episodes, read_result, write_result
from benchmarks.results.runs import command, env_steps_of, train
from benchmarks.results.summary import Estimate, each

ONE_THREAD = "env.kwargs.num_threads=1"
RUNS = {  # the overrides, the number of seeds and the episodes that score each
    "hopper": (("experiment=ppo_hopper", "env.vector=envpool", ONE_THREAD), 5, FINAL_EPISODES),
    "spread": (("experiment=ppo_spread",), 5, FINAL_EPISODES),
    "pong": (("experiment=pqn_pong", ONE_THREAD), 1, 16),
}
ROWS = tuple(RUNS)


def score(run: Path, seed: int, episodes: int) -> float:
    """The final policy's mean return, in the simulator that it trained in."""
    if read_result(path := run / "score.json") is None:
        options = ("--episodes", episodes, "--seed", final_episodes(seed).start)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            command("eval", run, "--weights", "last", *options, "--json", "--trust")
        write_result(path, json.loads(printed.getvalue())["return_mean"])
    return read_result(path)


def page(out: Path, names: Sequence[str]) -> str:
    rows = []
    for name in names:
        overrides, n_seeds, episodes = RUNS[name]
        runs = [out / "batched" / f"{name}-{seed}" for seed in range(n_seeds)]
        for seed, run in enumerate(runs):
            train(run, [*overrides, "trainer.eval_interval=null", f"seed={seed}"])
        scores = [score(run, seed, episodes) for seed, run in enumerate(runs)]
        estimate = Estimate.of(scores).shown(1) if n_seeds > 1 else ""
        rows.append([f"`{' '.join(overrides)}`", f"{env_steps_of(runs[0]):,}", estimate, each(scores, 1)])
    return table(["overrides", "env steps", "IQM (95% interval)", "each seed, from 0"], rows)
