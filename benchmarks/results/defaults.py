"""The defaults, given only the agent, the task and the budget, beside Stable-Baselines3's."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.markdown import table
from benchmarks.results.protocol import read_result
from benchmarks.results.runs import run_peer, train_and_score
from benchmarks.results.summary import Estimate
from benchmarks.results.tasks import SUITE

ROWS = tuple(SUITE)
OUR_SEEDS, PEERS_SEEDS = 5, 3


def our_scores(out: Path, name: str, agent: str, seeds: int = OUR_SEEDS) -> list[float]:
    task = SUITE[name]
    given = [f"agent={agent}", f"env.id={task.env_id}", f"trainer.max_env_steps={task.budget(agent)}"]
    # Evaluating as it trains would take time, and changes nothing that is learned.
    return train_and_score(out / "defaults" / name / agent, [*given, "evaluation.episodes=0"], seeds)


def peers_scores(out: Path, name: str, agent: str) -> list[float]:
    file = out / "sb3" / "defaults" / name / f"{agent}.json"
    if not file.exists():
        run_peer("sb3", name, agent, PEERS_SEEDS, file, module="train_sb3_defaults")
    return read_result(file)


def page(out: Path, names: Sequence[str]) -> str:
    rows = []
    for name in names:
        task = SUITE[name]
        for agent in task.agents:
            ours, theirs = (Estimate.of(scores(out, name, agent)) for scores in (our_scores, peers_scores))
            shown = task.env_id.rpartition(":")[2], f"`{agent}`", f"{task.budget(agent):,}"
            rows.append([*shown, str(ours), str(theirs), ours.beside(theirs)])
    return table(["task", "agent", "env steps", "ours: IQM (95% interval)", "SB3", "our interval"], rows)
