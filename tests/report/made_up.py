"""Run folders with chosen scores."""

import json
import math

import numpy as np
import yaml


def write_run(folder, score, settings=None, *, seed=0, status="finished", curve=None, **summary):
    """`settings` are by dotted key, and `curve` lists the returns at opts 100, 200 and so on."""
    config = {"agent": {"kind": "dqn"}, "env": {"id": "CartPole-v1"}, "seed": seed}
    for key, value in (settings or {}).items():
        *parents, leaf = key.split(".")
        node = config
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = value
    rows = []
    for i, value in enumerate([score] if curve is None else curve, 1):
        axes = {"opt_steps": 100 * i, "env_steps": 4000 * i, "time/wall_s": i * (1 + seed / 50)}
        rows += [{**axes, "episode/return": -1.0}, {**axes, "eval/return": value}]
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    fields = {"format_version": 1, "status": status, "eval_return": score, **summary}
    (folder / "summary.json").write_text(json.dumps(fields))
    return folder


def write_group(folder, scores, settings=None):
    for seed, score in enumerate(scores):
        write_run(folder / f"seed-{seed}", float(score), settings, seed=seed)


def write_sweep(folder, grid, seeds=5):
    """Noisy learning curves for each of the settings in `grid`."""
    rng = np.random.default_rng(0)
    for job, settings in enumerate(grid):
        speed = rng.uniform(0.02, 0.2)
        for seed in range(seeds):
            own = speed * rng.uniform(0.6, 1.4)
            curve = [480 * (1 - math.exp(-own * step)) + rng.normal(0, 15) for step in range(1, 21)]
            write_run(folder / str(job) / f"seed-{seed}", curve[-1], settings, seed=seed, curve=curve)
