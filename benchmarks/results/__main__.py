"""Trains the presets over seeds, beside their peers, and prints a table of docs/results.md.

Stop it at any time: the same command goes on from what is on disk.
"""

import argparse
import contextlib
import sys
from pathlib import Path

from benchmarks.markdown import hardware
from benchmarks.results import (
    batched,
    beside_sb3,
    cloning,
    defaults,
    demonstrations,
    efficient,
    estimates,
    goals,
    memory,
    off_policy,
    offline,
    online,
    pbt,
    ppo,
    pqn,
    privileged,
    pruning,
    regularized,
)

TABLES = {
    "defaults": defaults,
    "online": online,
    "ppo": ppo,
    "pqn": pqn,
    "privileged": privileged,
    "memory": memory,
    "batched": batched,
    "off-policy": off_policy,
    "efficient": efficient,
    "goals": goals,
    "demonstrations": demonstrations,
    "sb3": beside_sb3,
    "offline": offline,
    "regularized": regularized,
    "cloning": cloning,
    "estimates": estimates,
    "pruning": pruning,
    "pbt": pbt,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.results", description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="experiments or datasets; by default, all")
    parser.add_argument("--out", type=Path, default=Path("outputs/results"), help="where the runs are kept")
    options = parser.parse_args()
    module = TABLES[options.table]
    for row in options.rows:
        if row not in module.ROWS:
            parser.error(f"{options.table} has no row {row}. Its rows are {', '.join(module.ROWS)}.")
    with contextlib.redirect_stdout(sys.stderr):
        page = module.page(options.out.resolve(), options.rows or module.ROWS)
    print(f"{hardware()}\n\n{page}")


if __name__ == "__main__":
    main()
