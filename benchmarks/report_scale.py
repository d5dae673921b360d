"""How long `border-hydra report` and `status` take on 100, 1,000 and 10,000 made-up runs.

Each has a real composed config, 50 evaluations and 500 training episodes. Groups have ten seeds, so the
number of groups grows with the number of runs.

    python benchmarks/report_scale.py [RUNS...]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from border_hydra.config.compose.composer import compose
from border_hydra.config.yaml_file import dump_yaml

SEEDS = 10


def write_runs(root: Path, count: int) -> None:
    raw = compose(["experiment=dqn_cartpole"])
    rng = np.random.default_rng(0)
    for index in range(count):
        group, raw["seed"] = divmod(index, SEEDS)
        raw["optimizer"]["lr"] = 1e-4 * (1 + group // 5)
        raw["agent"]["batch_size"] = 16 * 2 ** (group % 5)
        rows = []
        for step in range(1, 501):
            axes = {"opt_steps": 100 * step, "env_steps": 400 * step, "time/wall_s": step / 5}
            score = step * (0.5 + 0.1 * (group % 5)) + rng.normal(0, 30)
            rows.append({**axes, "episode/return": score, "episode/length": 400})
            if step % 10 == 0:
                rows.append({**axes, "eval/return": score, "eval/return_std": 30.0})
        summary = {"format_version": 1, "status": "finished", "eval_return": rows[-1]["eval/return"]}
        folder = root / str(index)
        folder.mkdir(parents=True)
        (folder / "config.yaml").write_text(dump_yaml(raw))
        (folder / "summary.json").write_text(json.dumps(summary))
        (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def seconds(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "border_hydra", *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    print("| runs | table | --json | --out | status |\n| ---: | ---: | ---: | ---: | ---: |")
    for count in [int(word) for word in sys.argv[1:]] or [100, 1_000, 10_000]:
        with tempfile.TemporaryDirectory() as root:
            write_runs(Path(root, "runs"), count)
            ways = ([], ["--json"], ["--out", f"{root}/out"])
            times = [*(seconds("report", f"{root}/runs", *way) for way in ways), seconds("status", root)]
        print(f"| {count:,} | " + " | ".join(f"{value:.1f} s" for value in times) + " |", flush=True)


if __name__ == "__main__":
    main()
