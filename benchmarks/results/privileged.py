"""A privileged critic beside a plain one, on a task with hidden state. The actors see the same."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.markdown import table
from benchmarks.results.runs import env_steps_of, train_and_score
from benchmarks.results.summary import Estimate, each

TASK = ("env.id=benchmarks.results.tasks:Irrigation-v0", "agent.gamma=0.9", "trainer.eval_interval=null")
AGENTS = {
    "ppo": ("agent=ppo", "trainer.max_opts=10"),
    "ppo-lambda": ("agent=ppo", "trainer.max_opts=10", "agent.gae_lambda=0.5"),
    "sac": ("agent=sac", "network.units=[64,64]", "trainer.max_opts=4000"),
}
CRITICS = {"privileged": "env.privileged=[critic]", "plain": "+env.kwargs.soil=false"}
ROWS = tuple(AGENTS)
SEEDS = 5


def page(out: Path, names: Sequence[str]) -> str:
    rows = []
    for name in names:
        for critic, override in CRITICS.items():
            folder = out / "privileged" / f"{name}-{critic}"
            scores = train_and_score(folder, [*AGENTS[name], *TASK, override], SEEDS)
            steps = f"{env_steps_of(folder / 'seed-0'):,}"
            rows.append([f"`{name}`", critic, steps, Estimate.of(scores).shown(2), each(scores, 1)])
    return table(["agent", "critic", "env steps", "IQM (95% interval)", "each seed, from 0"], rows)
