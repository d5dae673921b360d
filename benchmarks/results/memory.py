"""Off-policy agents with and without a memory, on tasks whose velocities are hidden."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.markdown import table
from benchmarks.results.runs import env_steps_of, train_and_score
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
            given = [*AGENTS[name], f"network.memory={memory}", "trainer.eval_interval=null"]
            scores = train_and_score(folder, given, SEEDS)
            steps = f"{env_steps_of(folder / 'seed-0'):,}"
            rows.append([f"`{name}`", f"`{memory}`", steps, Estimate.of(scores).shown(1), each(scores)])
    return table(["agent", "memory", "env steps", "IQM (95% interval)", "each seed, from 0"], rows)
