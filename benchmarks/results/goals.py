"""The presets that relabel goals, each beside the same agent with plain replay."""

import contextlib
import io
import json
from collections.abc import Sequence
from pathlib import Path

from benchmarks.markdown import table
from benchmarks.results.protocol import final_episodes, read_result, write_result
from benchmarks.results.runs import command, env_steps_of, train
from benchmarks.results.summary import Estimate, each, verdict

SEEDS_AND_MARKS = {"sac_her_fetchreach": (5, 0.95), "sac_her_parking": (3, 0.8)}
ROWS = tuple(SEEDS_AND_MARKS)


def success_rate(run: Path, seed: int) -> float:
    """The share of the final policy's episodes whose last step is a success."""
    path, episodes = run / "success.json", final_episodes(seed)
    if read_result(path) is None:
        options = ("--episodes", len(episodes), "--seed", episodes.start)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            command("eval", run, "--weights", "last", *options, "--json", "--trust")
        write_result(path, json.loads(printed.getvalue())["success_rate"])
    return read_result(path)


def success_rates(folder: Path, overrides: Sequence[str], n_seeds: int) -> list[float]:
    train(folder, [*overrides, f"n_seeds={n_seeds}"])
    return [success_rate(folder / f"seed-{seed}", seed) for seed in range(n_seeds)]


def page(out: Path, names: Sequence[str]) -> str:
    rows = []
    for name in names:
        n_seeds, mark = SEEDS_AND_MARKS[name]
        if name == "sac_her_parking":
            from benchmarks.results.parking import observe_without_pandas

            observe_without_pandas()
        for buffer in ("her", "uniform"):
            folder = out / "goals" / f"{name}-{buffer}"
            rates = success_rates(folder, [f"experiment={name}", f"buffer={buffer}"], n_seeds)
            estimate, steps = Estimate.of(rates), env_steps_of(folder / "seed-0")
            cells = [
                f"{steps:,}",
                estimate.shown(2, digits=2),
                verdict(estimate.value, mark if buffer == "her" else None, 2),
                each(rates, 2),
            ]
            rows.append([f"`{name}`", f"`{buffer}`", *cells])
    header = ["experiment", "buffer", "env steps", "success rate, IQM (95% interval)", "mark"]
    return table([*header, "each seed, from 0"], rows)
