"""Population-based training beside random search with the same updates: their winners on new episodes."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.markdown import table
from benchmarks.results.runs import claim, command, score
from benchmarks.results.summary import Estimate, each
from border_hydra.config.compose.composer import compose
from border_hydra.sweeps.folder import SweepFolder
from border_hydra.sweeps.pbt.winner import winners

ROWS = ("sac_pendulum",)
SHARED = (
    *("seed=100", "n_seeds=5", "evaluation.episodes=5"),
    *("logger=none", "device=cpu", "compile=true", "hydra/sweeper=pbt"),
)
STARTS = {"poor": ["hydra.sweeper.start={optimizer.lr:'tag(log,interval(1e-5,1e-4))'}"], "whole": []}
# The start, the updates, and the updates of a round.
STUDIES = (("poor", 9000, 1000), ("poor", 3000, 300), ("whole", 3000, 300))
# With no copies, the same members keep their first values, and the best of them is a random search's.
METHODS = {"PBT": [], "random search": ["hydra.sweeper.quantile=0"]}


def winners_scores(folder: Path, name: str, overrides: list[str]) -> list[float]:
    words = [f"experiment={name}", f"+search={name.partition('_')[0]}", *SHARED, *overrides]
    claim(folder, [compose(words[:1]), *words])
    if any(folder.glob("*")):
        command("resume", folder)
    else:
        command("-m", *words, f"hydra.sweep.dir='{folder}'")
    sweep = SweepFolder(folder)
    return [score(sweep.run_dir(job)) for _, job in winners(sweep, sweep.read_manifest())]


def page(out: Path, names: Sequence[str]) -> str:
    rows = []
    for name in names:
        for start, updates, interval in STUDIES:
            given = [*STARTS[start], f"trainer.max_opts={updates}", f"trainer.eval_interval={interval}"]
            for method, settings in METHODS.items():
                folder = out / "pbt" / f"{name}-{start}-{updates}-{method.replace(' ', '-').lower()}"
                scores = winners_scores(folder, name, given + settings)
                study = [f"`{name}`", start, f"{updates:,}", f"{interval:,}", method]
                rows.append([*study, str(Estimate.of(scores)), each(scores)])
    header = ["experiment", "start", "updates", "updates a round", "method"]
    return table([*header, "winners: IQM (95% interval)", "each"], rows)
