"""Load one and ten million rows of a log: the CPU time, and the peak memory beside the loaded arrays'.

Each figure comes from a fresh process that reads a file already in the page cache, and includes finding
the spaces, as in a run with no environment. Memory is read from /proc, so this needs Linux.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet

from benchmarks.dataset_load import resident
from benchmarks.markdown import table
from border_hydra.config.run import DatasetConfig
from border_hydra.datasets.load import load_dataset

OBS_DIM, EPISODE_STEPS = 8, 200


def write(path: Path, rows: int, shuffled: bool, width: int) -> None:
    rng = np.random.default_rng(0)
    row = rng.permutation(rows) if shuffled else np.arange(rows)
    columns = {
        "episode": row // EPISODE_STEPS,
        "step": row % EPISODE_STEPS,
        **{f"obs_{i}": rng.standard_normal(rows) for i in range(width)},
        "action": pyarrow.array(["buy", "hold", "sell"]).take(rng.integers(3, size=rows)),
        "reward": rng.standard_normal(rows),
        "terminal": row % EPISODE_STEPS == EPISODE_STEPS - 1,
    }
    (pyarrow.csv.write_csv if path.suffix == ".csv" else pyarrow.parquet.write_table)(
        pyarrow.table(columns), path
    )


def measure(path: Path) -> tuple[float, int, int]:
    """CPU seconds, the most bytes that the process held beyond those it had before, and the arrays' bytes."""
    before, start = resident("VmRSS"), time.process_time()
    data = load_dataset(DatasetConfig(source=str(path), holdout=0), None).train
    columns = (
        data.obs.store,
        data.obs.rows,
        data.next_obs.rows,
        data.action,
        data.reward,
        data.terminated,
        data.truncated,
    )
    return time.process_time() - start, resident("VmHWM") - before, sum(each.nbytes for each in columns)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.log_load", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the smaller files")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    cases = [
        ("parquet", times * args.rows, shuffled, OBS_DIM) for shuffled in (False, True) for times in (1, 10)
    ]
    cases += [("csv", args.rows, False, OBS_DIM), *(("csv", 2_000, False, width) for width in (1_000, 4_000))]
    lines = []
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, context.Pool(1, maxtasksperchild=1) as pool:
        for kind, rows, shuffled, width in cases:
            path = Path(folder) / f"log.{kind}"
            pool.apply(write, (path, rows, shuffled, width))
            seconds, peaks, (size, *_) = zip(
                *(pool.apply(measure, (path,)) for _ in range(args.repeats)), strict=True
            )
            cpu, peak = statistics.median(seconds), max(peaks)
            figures = f"{cpu:.1f} {size / 1e6:.0f} {peak / 1e6:.0f} {peak / size:.2f}"
            lines.append([kind + ", shuffled" * shuffled, f"{rows:,}", f"{width:,}", *figures.split()])
    print(
        table(["file", "rows", "observations", "CPU (s)", "arrays (MB)", "peak (MB)", "peak / arrays"], lines)
    )


if __name__ == "__main__":
    main()
