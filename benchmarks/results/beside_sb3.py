"""Return at equal env steps, and training time to the pass mark, beside Stable-Baselines3."""

import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

import border_hydra
from benchmarks.markdown import table
from benchmarks.results.online import preset_scores
from benchmarks.results.protocol import MARKS, WATCH_INTERVAL, read_result, write_result
from benchmarks.results.runs import claim, config_of, env_steps_of, run_peer
from benchmarks.results.summary import Estimate, each
from border_hydra.config.compose.composer import compose

ROWS = ("dqn_cartpole", "dqn_acrobot", "sac_pendulum")
SEEDS = range(5)

Race = dict[str, Any]  # passed, and the env_steps and seconds until then, or until the end without it


class StopAtMark(pl.Callback):
    """Keeps the training time at the latest evaluation, and ends the run at the first that passes."""

    race: Race

    def on_opt_end(self, trainer: pl.Trainer, agent: Any) -> None:
        pack, clock = agent.loop, agent.loop.clock
        if clock.evaluated_at == [clock.updates, clock.env_steps]:
            passed = pack.members[0].recorder.evaluation["eval/return"] >= MARKS[pack.config.env.id]
            seconds = clock.wall_seconds() - clock.seconds["eval_s"]
            StopAtMark.race = {"passed": passed, "env_steps": clock.env_steps, "seconds": seconds}
            trainer.should_stop |= passed


def our_race(out: Path, name: str, seed: int, again: bool = False) -> Race:
    """One run alone, eagerly, so that neither a pack nor a warm compile cache helps it."""
    folder = out / "race" / name / ("timed" if again else f"seed-{seed}")
    if read_result(folder / "race.json") is None:
        shutil.rmtree(folder, ignore_errors=True)  # a resumed run's time would include starting twice
        watch = ["trainer.eval_interval=null", f"trainer.eval_env_interval={WATCH_INTERVAL}"]
        watch += [f"+callbacks.stop._target_={__name__}.StopAtMark"]
        where = ["device=cpu", "compile=false", "logger=none", f"hydra.run.dir='{folder}'"]
        border_hydra.train([f"experiment={name}", f"seed={seed}", *watch, *where])
        write_result(folder / "race.json", StopAtMark.race)
    return read_result(folder / "race.json")


def peer_race(out: Path, env_id: str, equal_steps: int, seed: int, again: bool = False) -> Race:
    """The first time, it also has `equal`: the score at `equal_steps`."""
    path = out / "sb3" / env_id / ("timed.json" if again else f"seed-{seed}.json")
    if "finished" not in (read_result(path) or {}):
        run_peer("sb3", env_id, seed, 0 if again else equal_steps, path)
    return read_result(path)


def time_median_seed(race: Callable[..., Race]) -> tuple[Race, str]:
    """Runs repeat exactly, so only this one needs an idle machine. Also returns every seed's steps."""
    races = [race(seed) for seed in SEEDS]
    order = sorted(SEEDS, key=lambda seed: (not races[seed]["passed"], races[seed]["env_steps"]))
    steps = (f"{'' if one['passed'] else '>'}{one['env_steps'] // 1000}" for one in races)
    return race(order[len(order) // 2], again=True), ", ".join(steps)


def page(out: Path, names: Sequence[str]) -> str:
    returns, times = [], []
    for name in names:
        scores, run = preset_scores(out, name)
        env_id, steps = config_of(run).env.id, env_steps_of(run)
        claim(out / "race" / name, compose([f"experiment={name}"]))
        claim(out / "sb3" / env_id, steps)
        sides = partial(our_race, out, name), partial(peer_race, out, env_id, steps)
        equal = [sides[1](seed)["equal"] for seed in SEEDS]
        ours, theirs = Estimate.of(scores), Estimate.of(equal)
        returns.append([env_id, f"{steps:,}", str(ours), str(theirs), each(equal), ours.beside(theirs)])
        (own, own_steps), (peer, peer_steps) = map(time_median_seed, sides)
        seconds = (f"{'' if race['passed'] else '>'}{race['seconds']:.1f}" for race in (own, peer))
        times.append([env_id, own_steps, peer_steps, *seconds, f"{own['seconds'] / peer['seconds']:.2f}"])
    header = ["task", "env steps", "ours: IQM (95% interval)", "SB3", "SB3's seeds", "our interval"]
    timed = ["task", "our env steps to the mark, thousands", "SB3's", "our seconds", "SB3's", "share"]
    return f"{table(header, returns)}\n\n{table(timed, times)}"
