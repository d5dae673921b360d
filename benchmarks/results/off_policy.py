"""TD3, TQC and CrossQ, beside Stable-Baselines3's and sb3-contrib's at equal settings."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.markdown import table
from benchmarks.results.protocol import MARKS, read_result
from benchmarks.results.runs import claim, config_of, env_steps_of, run_peer, train_and_score
from benchmarks.results.summary import Estimate, each, verdict

ROWS = ("td3_pendulum", "tqc_pendulum", "crossq_pendulum")
OUR_SEEDS, PEERS_SEEDS = 10, 5


def peers_settings(run: Path) -> dict[str, Any]:
    """The rest is at the papers' values in both libraries."""
    config = config_of(run)
    agent: Any = config.agent
    critic = agent.critic_config
    return {
        "kind": agent.kind,
        "env_id": config.env.id,
        "env_steps": env_steps_of(run),
        "lr": critic.opt_config.lr,
        "final_lr_scale": critic.opt_config.final_lr_scale,
        "explore_std": getattr(agent, "explore_std", None),
        "learning_starts": config.trainer.warmup_period,
        "batch_size": agent.batch_size,
        "gamma": agent.gamma,
        "policy_kwargs": {"net_arch": list(critic.q_config.units)},
    } | ({} if agent.kind == "crossq" else {"tau": critic.tau})


def peers_scores(folder: Path, settings: dict[str, Any]) -> list[float]:
    claim(folder, settings)
    files = [folder / f"seed-{seed}.json" for seed in range(PEERS_SEEDS)]
    for seed, file in enumerate(files):
        if not file.exists():
            run_peer("sb3", json.dumps(settings), seed, file, module="train_sb3_alike")
    return [read_result(file) for file in files]


def page(out: Path, names: Sequence[str]) -> str:
    rows = []
    for name in names:
        folder = out / "off-policy" / name
        ours = Estimate.of(train_and_score(folder, [f"experiment={name}"], OUR_SEEDS))
        settings = peers_settings(folder / "seed-0")
        theirs = peers_scores(out / "sb3" / name, settings)
        mark, peer = verdict(ours.value, MARKS[settings["env_id"]]), Estimate.of(theirs)
        rows.append(
            [
                f"`{name}`",
                f"{settings['env_steps']:,}",
                str(ours),
                mark,
                str(peer),
                each(theirs),
                ours.beside(peer),
            ]
        )
    heads = [
        "experiment",
        "env steps",
        "ours: IQM (95% interval)",
        "mark",
        "SB3",
        "SB3's seeds",
        "our interval",
    ]
    return table(heads, rows)
