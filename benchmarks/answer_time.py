"""How long `--help` and a config error take, beside importing torch: python benchmarks/answer_time.py"""

import statistics
import subprocess
import sys
import time

REPEATS = 7
CASES = {
    "border-hydra --help": (["-m", "border_hydra", "--help"], 0),
    "border-hydra optimizer.lr=-1": (["-m", "border_hydra", "optimizer.lr=-1"], 2),
    'python -c "import torch"': (["-c", "import torch"], 0),
}


def seconds(arguments: list[str], status: int) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"{arguments} ended with status {done.returncode}, not {status}:\n{done.stderr}")
    return time.perf_counter() - start


def main() -> None:
    # Interleaved, so that a change in the machine's load falls on every case alike.
    rounds = [[seconds(*case) for case in CASES.values()] for _ in range(REPEATS)]
    for name, times in zip(CASES, zip(*rounds, strict=True), strict=True):
        print(f"{name:<32}{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")


if __name__ == "__main__":
    main()
