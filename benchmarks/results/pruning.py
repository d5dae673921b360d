"""A packed study with pruning beside one without: their updates, and their best trials on new seeds."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.markdown import table
from benchmarks.results.runs import claim, command, train_and_score
from benchmarks.results.summary import Estimate
from border_hydra.config.compose.composer import compose
from border_hydra.runs.folder import RunFolder
from border_hydra.sweeps.folder import SweepFolder

ROWS = ("sac_pendulum",)
STUDY = (
    *("seed=100", "trainer.eval_interval=500", "logger=none", "device=cpu", "compile=true"),
    *(
        "hydra/launcher=packed",
        "hydra.launcher.n_jobs=1",
        "hydra.sweeper.n_trials=32",
        "hydra.sweeper.n_jobs=16",
    ),
)
NEW_SEEDS = 10


def study(folder: Path, name: str, pruner: str) -> SweepFolder:
    search = [f"experiment={name}", f"+search={name.partition('_')[0]}", f"hydra.sweeper.pruner={pruner}"]
    claim(folder, [compose(search[:1]), *search, *STUDY])
    if any(folder.glob("*")):
        command("resume", folder)
    else:
        command("-m", *search, *STUDY, f"hydra.sweep.dir='{folder}'")
    return SweepFolder(folder)


def page(out: Path, names: Sequence[str]) -> str:
    rows = []
    for name in names:
        for pruner in ("none", "asha"):
            home = out / "pruning" / f"{name}-{pruner}"
            sweep = study(home / "study", name, pruner)
            outcomes = [(job, sweep.outcome(job)) for job in sweep.read_manifest().jobs]
            opts = sum(RunFolder(sweep.run_dir(job)).read_summary()["opt_steps"] for job, _ in outcomes)
            _, best = max((each.score, job.number) for job, each in outcomes if each.score is not None)
            drawn = [f"{key}={value}" for key, value in outcomes[best][0].params.items()]
            again = Estimate.of(train_and_score(home / "best", [f"experiment={name}", *drawn], NEW_SEEDS))
            ends = Counter(each.status for _, each in outcomes)
            trials = ", ".join(f"{count} {status}" for status, count in sorted(ends.items()))
            rows.append([f"`{name}`", f"`{pruner}`", trials, f"{opts:,}", str(again)])
    return table(
        ["experiment", "pruner", "trials", "updates", "best trial on new seeds: IQM (95% interval)"], rows
    )
