"""How often the report's 95% interval holds the true IQM, in simulation.

python benchmarks/report_coverage.py [TRIALS]
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import trim_mean

from border_hydra.report.statistics import iqm_interval

Draw = Callable[[np.random.Generator, Any], list[np.ndarray]]  # one array of scores per task

SEEDS = (2, 3, 5, 10, 20)
CASES: dict[str, Draw] = {
    "normal": lambda rng, n: [rng.normal(size=n)],
    "skewed (log-normal)": lambda rng, n: [rng.lognormal(size=n)],
    "one seed in five fails": lambda rng, n: [rng.normal(size=n) + 10 * (rng.random(n) > 0.2)],
    "three normal tasks": lambda rng, n: [rng.normal(centre, size=n) for centre in (0, 1, 3)],
    "three tasks far apart": lambda rng, n: [rng.normal(centre, size=n) for centre in (0, 30, 90)],
}


def coverage(draw: Draw, seeds: int, trials: int, population: int = 2_000_000) -> float:
    rng = np.random.default_rng(seeds)
    truth = trim_mean(np.concatenate(draw(rng, population)), 0.25)
    low, high = iqm_interval(draw(rng, (trials, seeds)))
    return float(np.mean((low <= truth) & (truth <= high)))


def main() -> None:
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    print(
        "| scores |" + "".join(f" {seeds} seeds |" for seeds in SEEDS) + "\n| --- |" + " ---: |" * len(SEEDS)
    )
    for name, draw in CASES.items():
        cells = [f"{coverage(draw, seeds, trials):.1%}" for seeds in SEEDS]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
