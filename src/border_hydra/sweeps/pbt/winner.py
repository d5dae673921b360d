"""Names the winner of each population when its sweep ends."""

from border_hydra.config.population import Lineage, Values
from border_hydra.config.resolve import resolve
from border_hydra.config.score import RETURN
from border_hydra.console import log
from border_hydra.readable import show_number
from border_hydra.runs.folder import RunFolder
from border_hydra.sweeps.folder import JobRecord, Manifest, SweepFolder

_NEW_EPISODES = 1_000_000  # how far the seeds of new episodes lie from those that ranked the members


def winners(folder: SweepFolder, manifest: Manifest) -> list[tuple[float, JobRecord]]:
    """Return the best final score, with its job, of each population that has one."""
    found = []
    for pack in manifest.packs:
        jobs = [manifest.jobs[number] for number in pack]
        if scored := [(score, job) for job in jobs if (score := folder.outcome(job).score) is not None]:
            sign = folder.score_sign(jobs[0])
            found.append(max(scored, key=lambda pair: sign * pair[0]))
    return found


def ending_values(folder: SweepFolder, job: JobRecord) -> Values:
    """Return the tuned values that a member ended with, or its first ones if it never began."""
    lineage = Lineage.of(RunFolder(folder.run_dir(job)).read_summary())
    return lineage.ancestry[-1].values if lineage else job.params


def print_winners(folder: SweepFolder, manifest: Manifest) -> None:
    """Print each winner with the values that it ended with, and the command that scores it afresh."""
    for score, job in winners(folder, manifest):
        run = RunFolder(folder.run_dir(job))
        ending = " ".join(f"{key}={value}" for key, value in ending_values(folder, job).items())
        print(f"Winner: job {job.number}, score {show_number(score, 6)}, ending with {ending}")
        evaluation = resolve(folder.read_config(job)).evaluation
        if evaluation.score == RETURN:
            log.info(
                "It was chosen on those episodes. Score it on new ones: %s --weights last --seed %d",
                run.command("eval"),
                evaluation.seed + _NEW_EPISODES,
            )
        else:
            log.info("It was chosen by that score, which therefore flatters it.")
