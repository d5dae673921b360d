"""Times border-hydra against other libraries and its matrix products alone, and prints Markdown tables."""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.markdown import hardware
from benchmarks.speed.contender import CACHING, Figures, launch
from benchmarks.speed.copies import time_copies
from benchmarks.speed.first_job import time_first_jobs
from benchmarks.speed.flatness import time_flatness
from benchmarks.speed.launches import time_launches
from benchmarks.speed.learning import check_learning
from benchmarks.speed.overheads import time_overheads
from benchmarks.speed.sweep import time_sweep
from benchmarks.speed.tables import TITLES, Results, render
from benchmarks.speed.workloads import CAPACITY, PACK_SIZE, WORKLOADS

START_UPS = ("launch", "first-job")


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def parse_options(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, help="by default, all")
    parser.add_argument(
        "--start-up",
        nargs="*",
        choices=START_UPS,
        help="a short run from launch to exit, and a large sweep to its first job; by default both, "
        "unless --workloads or --contenders is given",
    )
    parser.add_argument("--contenders", nargs="+", choices=TITLES, help="by default, all")
    parser.add_argument("--repeats", type=count, default=11, help="timed windows for each contender")
    parser.add_argument("--launches", type=count, default=5, help="timed launches of each kind of short run")
    parser.add_argument("--steps", type=count, help="in a window; by default, up to about a second's worth")
    parser.add_argument("--no-cold", action="store_true", help="use the usual compile cache as it is")
    parser.add_argument(
        "--sweep", type=count, nargs="?", const=10_000, metavar="STEPS", help="also time a whole sweep"
    )
    parser.add_argument(
        "--flatness", action="store_true", help="also compare a run with one ten times longer"
    )
    parser.add_argument("--overheads", action="store_true", help="also time what scaling and diagnostics add")
    parser.add_argument("--copies", action="store_true", help="also compare 1,024 CartPoles with 10,240")
    parser.add_argument("--learning", action="store_true", help="also check that the batched workloads learn")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="border-hydra overrides")
    parser.add_argument("--out", type=Path, help="also write the tables here, after each workload")
    options = parser.parse_args(words)
    everything = options.workloads is None and options.contenders is None
    if options.start_up is None:
        options.start_up = START_UPS if everything else ()
    options.copies |= everything
    options.learning |= everything
    options.workloads = list(WORKLOADS) if options.workloads is None else options.workloads
    options.contenders = options.contenders or list(TITLES)
    return options


def write_dataset(path: Path) -> None:
    """Random rows of HalfCheetah's sizes: an update costs the same whatever it learns."""
    rng = np.random.default_rng(0)
    np.savez(
        path,
        observations=rng.standard_normal((CAPACITY, 17), dtype=np.float32),
        actions=rng.uniform(-1, 1, (CAPACITY, 6)).astype(np.float32),
        rewards=rng.standard_normal(CAPACITY, dtype=np.float32),
        terminals=np.zeros(CAPACITY, bool),
        timeouts=np.arange(CAPACITY) % 1000 == 999,
    )


def time_workload(name: str, options: argparse.Namespace, scratch: Path) -> dict[str, Figures]:
    """Start the contenders one by one, then let them take turns, so that drift falls on all alike."""
    workload = WORKLOADS[name]
    figures = {who: Figures() for who in workload.contenders if who in options.contenders}
    with ExitStack() as stack:
        running = {}
        for who, own in figures.items():
            print(f"{name}: starting {who}", file=sys.stderr)
            steps = options.steps or workload.window(who)
            cache = None
            if who in CACHING and not options.no_cold:
                cache = Path(tempfile.mkdtemp(dir=scratch))
                with launch(who, name, steps, 0, scratch, cache, options.set) as (_, seconds):
                    own.cold_start_s = seconds
            contender, own.start_s = stack.enter_context(
                launch(who, name, steps, options.repeats, scratch, cache, options.set)
            )
            contender.report()  # it has settled, and now waits
            running[who] = contender, steps * workload.steps_per_tick * (PACK_SIZE if who == "packed" else 1)
        for repeat in range(options.repeats):
            print(f"{name}: window {repeat + 1} of {options.repeats}", file=sys.stderr)
            for who, (contender, steps) in running.items():
                seconds, figures[who].peak_mb = contender.take_turn()
                figures[who].step_ms.append(1000 * seconds / steps)
    return figures


def main() -> None:
    options = parse_options(sys.argv[1:])
    results: Results = {}
    more: list[str] = []

    def page() -> str:
        text = "\n\n".join([hardware(), *([render(results)] if results else []), *more]) + "\n"
        if options.out:
            options.out.write_text(text, encoding="utf-8")
        return text

    text = page()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        write_dataset(scratch / "dataset.npz")
        for name in options.workloads:
            results[name] = time_workload(name, options, scratch)
            text = page()
        if options.copies:
            more.append(time_copies(scratch))
            text = page()
        if options.learning:
            more.append(check_learning(scratch))
            text = page()
        if "launch" in options.start_up:
            more.append(time_launches(options.launches, not options.no_cold, scratch))
            text = page()
        if "first-job" in options.start_up:
            more.append(time_first_jobs(scratch))
            text = page()
        if options.flatness:
            more.append(
                time_flatness(
                    [way for way in ("eager", "compiled", "packed") if way in options.contenders], scratch
                )
            )
            text = page()
        if options.overheads:
            singly = [way for way in ("eager", "compiled") if way in options.contenders]
            more.append(time_overheads(singly, scratch))
            text = page()
        if options.sweep:
            more.append(time_sweep(options.sweep, scratch))
            text = page()
    print(text, end="")


if __name__ == "__main__":
    main()
