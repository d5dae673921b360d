"""Off-policy agents with and without a memory, on tasks whose velocities are hidden."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.markdown import table
from benchmarks.results.runs import env_steps_of, score, train_and_score
from benchmarks.results.summary import Estimate, each

KEEP = "env.wrappers=[{{_target_:border_hydra.envs.wrappers.KeepEntries,entries:{}}}]"
AGENTS = {
    "dqn": ("agent=dqn", "env.id=CartPole-v1", KEEP.format("[0,2]")),
    "sac": ("agent=sac", "env.id=Pendulum-v1", KEEP.format("[0,1]"), "trainer.max_opts=10000"),
}
ROWS = tuple(AGENTS)
SEEDS = 5


def page(out: Path, names: Sequence[str]) -> str:
    rows = []
    for name in names:
        for memory in ("gru", "none"):
            folder = out / "memory" / f"{name}-{memory}"
            last = train_and_score(folder, [*AGENTS[name], f"network.memory={memory}"], SEEDS)
            best = [score(folder / f"seed-{seed}", "best") for seed in range(SEEDS)]
            steps = f"{env_steps_of(folder / 'seed-0'):,}"
            rows.append(
                [f"`{name}`", f"`{memory}`", steps, Estimate.of(last).shown(1), each(last), each(best)]
            )
    return table(
        ["agent", "memory", "env steps", "IQM (95% interval)", "each seed, from 0", "its `best` weights"],
        rows,
    )
