"""How often the report's 95% interval holds the true IQM, in simulation.

python benchmarks/report_coverage.py [TRIALS]
"""

import sys
from collections.abc import Callable

import numpy as np
from scipy.stats import trim_mean

from border_hydra.report.statistics import iqm_interval

Draw = Callable[[np.random.Generator, int], list[np.ndarray]]  # one array of scores per task

CASES: dict[str, Draw] = {
    "normal": lambda rng, n: [rng.normal(size=n)],
    "skewed (log-normal)": lambda rng, n: [rng.lognormal(size=n)],
    "one seed in five fails": lambda rng, n: [rng.normal(size=n) + 10 * (rng.random(n) > 0.2)],
    "three normal tasks": lambda rng, n: [rng.normal(centre, size=n) for centre in (0, 1, 3)],
}


def coverage(draw: Draw, seeds: int, trials: int) -> float:
    rng = np.random.default_rng(seeds)
    truth = trim_mean(np.concatenate(draw(rng, 2_000_000)), 0.25)
    intervals = np.array([iqm_interval(draw(rng, seeds)) for _ in range(trials)])
    return float(np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])))


def main() -> None:
    trials = int(sys.argv[1]) if len(sys.argv) > 1 else 2_000
    print("| scores | 3 seeds | 5 seeds | 10 seeds | 20 seeds |\n| --- | ---: | ---: | ---: | ---: |")
    for name, draw in CASES.items():
        cells = [f"{coverage(draw, seeds, trials):.1%}" for seeds in (3, 5, 10, 20)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
