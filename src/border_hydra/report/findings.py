"""The sentences that describe a ranking, shared by the terminal output and the HTML page."""

import shlex

from border_hydra.config.checks import seed_overrides
from border_hydra.config.run import IN_MEMORY
from border_hydra.config.score import ESTIMATE, LOSS_CAVEAT, RETURN
from border_hydra.config.trust import needs_trust
from border_hydra.console import printable
from border_hydra.report.groups import ENOUGH_SEEDS, Ranking, Report, SeedGroup
from border_hydra.report.labels import TASK_KEYS


def heading(ranking: Ranking) -> str:
    return f"{ranking.tasks_title}: {'latest' if _n_unfinished(ranking) else 'final'} {ranking.scale.title}"


def verdict(ranking: Ranking) -> str:
    """Say whether the first group is clearly ahead, or why that cannot be told."""
    if not ranking.ranked:
        offline = any(run.config.get("env.id") is None for group in ranking.groups for run in group.runs)
        advice = " With no environment, use border-hydra estimate." if offline else ""
        return f"No group has a score yet.{advice}"
    best, *others = ranking.ranked
    if best.n < ENOUGH_SEEDS:
        return f"Too few seeds to tell: #1 has {best.n}, and a verdict needs {ENOUGH_SEEDS} or more."
    if not others:
        return "There is no other group to compare with."
    assert best.ci_low is not None and best.ci_high is not None
    low, high = best.ci_low, best.ci_high
    few = [group for group in others if group.n < ENOUGH_SEEDS]
    close = [g for g in others if g.n >= ENOUGH_SEEDS and (g.ci_high or 0) >= low and (g.ci_low or 0) <= high]
    sentences = []
    if close:
        sentences.append(f"No clear winner: the interval of #1 overlaps with {_ranks(close)}.")
    if few:
        sentences.append(f"Too few seeds to tell #1 from {_ranks(few)}: run {ENOUGH_SEEDS} or more each.")
    side = "above" if ranking.scale.sign > 0 else "below"
    return " ".join(sentences) or f"#1 is ahead: its interval lies {side} that of every other group."


def caveats(ranking: Ranking) -> list[str]:
    """List what a reader must know before trusting the ranking."""
    notes = []
    scale = ranking.scale
    if scale.metric == ESTIMATE:
        notes.append(
            f"These are estimates from the data, discounted by {scale.gamma:g}, and no measured returns. The "
            "intervals cover the seeds, and not the estimates' own error, which `border-hydra estimate` "
            "gives."
        )
        if doubted := [
            g
            for g in ranking.ranked
            if any(r.doubted and not r.diverged for rs in g.counted.values() for r in rs)
        ]:
            notes.append(f"Estimates in {_ranks(doubted)} came with warnings: see their summary.json.")
    if scale.sign < 0:
        notes.append(f"The lowest loss ranks first. {LOSS_CAVEAT}")
    if scale.score == "rescaled":
        ends = "worst run here is 0 and the best" if scale.sign > 0 else "best run here is 0 and the worst"
        what = "Returns" if scale.metric == RETURN else "Scores"
        notes.append(
            f"{what} are rescaled so that on each task the {ends} is 1. --per-task ranks each task alone."
        )
    if evolved := list(dict.fromkeys(group for group, _ in ranking.winners)):
        notes.append(
            f"In {_ranks(evolved)}, a seed is a population's winner. It was chosen by the evaluations that "
            "score it here, which flatters it. `border-hydra eval --seed N` plays new episodes."
        )
    if count := _n_unfinished(ranking):
        notes.append(f"Provisional: {counted(count, 'unfinished run')} scored by the latest evaluation.")
    if diverging := [group for group in ranking.ranked if group.n_diverged]:
        notes.append(
            f"Runs diverged{' or have no estimate' * (scale.metric == ESTIMATE)} in {_ranks(diverging)}. "
            "Each counts as the worst evaluation on its task."
        )
    if failing := [g for g in ranking.ranked if any(run.status == "failed" for run, _ in g.left_out)]:
        notes.append(f"Runs failed in {_ranks(failing)} without diverging, and are left out.")
    if ranking.ranked and any(needs_trust(runs[0].config) for runs in ranking.ranked[0].counted.values()):
        notes.append("Repeating #1 takes --trust, which runs the code that its config.yaml names.")
    return notes


def left_out(report: Report) -> list[str]:
    """Return a line for each run that does not count towards a score, with the reason."""
    lines = [f"{run.path} ({group.name}): {why}" for group in report.groups for run, why in group.left_out]
    return [printable(line) for line in lines + [f"unreadable: {why}" for why in report.unreadable]]


def repeat_commands(group: SeedGroup) -> list[str]:
    """Return shell commands that train the group again: one for each task and range of consecutive seeds."""
    commands = []
    for runs in group.counted.values():
        config = runs[0].config if runs else {}
        if any(str(config.get(key)).startswith(IN_MEMORY) for key in TASK_KEYS):
            continue  # only the program that passed it can train it again
        if any(run.population for run in runs):
            continue  # `rerun` would train one member, with the values that it began with
        flags = ["--trust"] if needs_trust(config) else []
        seeds = {seed for run in runs if isinstance(seed := run.config.get("seed", 0), int)}
        for first in sorted(seed for seed in seeds if seed - 1 not in seeds):
            count = next(n for n in range(1, len(seeds) + 1) if first + n not in seeds)
            words = [
                str(runs[0].path),
                *flags,
                *seed_overrides(first, count, bool(config.get("env.exclusive"))),
            ]
            commands.append(printable(shlex.join(["border-hydra", "rerun", *words])))
    return commands


def counted(count: int, noun: str) -> str:
    """Format a count with its noun, as in "1 run" or "1,200 runs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _n_unfinished(ranking: Ranking) -> int:
    scored = (run for group in ranking.ranked for runs in group.counted.values() for run in runs)
    return sum(run.status != "finished" and not run.diverged for run in scored)


def _ranks(groups: list[SeedGroup]) -> str:
    named = ", ".join(f"#{group.rank}" for group in groups[:6])
    return named if len(groups) <= 6 else f"{named} and {len(groups) - 6} more"
