"""`border-hydra collect`: write a Minari dataset by playing a run's policy."""

import argparse
import math
import re
import shlex
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from border_hydra.commands.options import add_code_options, add_weights_option
from border_hydra.config.compose.folders import ADDED_DIRS, add_config_dirs
from border_hydra.config.run import BatchedConfig
from border_hydra.errors import InputError
from border_hydra.export.output import check_free, new_folder
from border_hydra.readable import show_number
from border_hydra.runs.artifacts import run_folder
from border_hydra.training.signals import handling

_EPILOG = """\
The policy's episodes come first, and then the random ones. The last of each kind is cut short, and marked
as truncated. Without `--epsilon` or `--random-share`, the data has one action for each state, from which a
critic cannot learn to compare actions."""


def main(argv: list[str]) -> int:
    args = build_parser().parse_args(argv)
    steps = _whole_number("--steps", args.steps, least=1)
    seed = _whole_number("--seed", args.seed, least=0)
    for option, share in (("--random-share", args.random_share), ("--epsilon", args.epsilon)):
        if not 0 <= share <= 1:
            raise InputError(f"{option} is {share}, but a share is between 0 and 1.")
    out = args.out.expanduser()
    add_config_dirs(args.config_dir)
    # Unwind on SIGTERM as on SIGINT, so that the unfinished dataset is removed.
    with handling((signal.SIGTERM,), lambda signum, _: sys.exit(128 + signum)):
        _collect(args, out, steps, seed)
    return 0


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="border-hydra collect",
        description="Write a Minari dataset by playing a run's policy.",
        epilog=_EPILOG,
    )
    parser.add_argument("run", metavar="RUN", help="a run folder, or a wandb:// address")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--steps", required=True, metavar="N", help="how many steps to write")
    parser.add_argument(
        "--random-share", type=float, default=0.0, metavar="P", help="the share of steps in random episodes"
    )
    parser.add_argument(
        "--epsilon", type=float, default=0.0, metavar="P", help="the policy's chance of a random action"
    )
    parser.add_argument("--seed", default="0", metavar="N", help="for resets and random actions (default 0)")
    add_weights_option(parser)
    add_code_options(parser)
    return parser


def _whole_number(option: str, text: str, least: int) -> int:
    """Parse an option's whole number. Like the config's integers, it may be written as 1e5."""
    try:
        value = int(text) if text.isdecimal() else float(text)
    except ValueError:
        value = math.nan
    if not (value >= least and value % 1 == 0):
        raise InputError(f"{option} is {text}, but must be a whole number of at least {least}.")
    return int(value)


def _collect(args: argparse.Namespace, out: Path, steps: int, seed: int) -> None:
    import numpy as np
    from tqdm import tqdm

    from border_hydra.datasets.formats.minari_writer import require_writer_packages, write_minari
    from border_hydra.datasets.play import Actor, Episode, play
    from border_hydra.envs import wrapper_statistics
    from border_hydra.envs.batched.identify import identified
    from border_hydra.envs.build import make_env
    from border_hydra.envs.spaces import Spaces

    require_writer_packages()
    check_free(out, folder=True)
    from border_hydra.runs.policy import load_policy

    run = run_folder(args.run)
    policy = load_policy(run.path, weights=args.weights, trust=args.trust)
    config, spaces = policy.config.env, policy.spaces
    if config.id is None:
        raise InputError(f"{args.run} was trained with no environment, so there is none to collect from.")

    with identified(config) as found:
        if isinstance(found, BatchedConfig):
            raise InputError(
                f"{config.id} is batched or a team, but collect plays a single environment. Where the task "
                f"has one, collect from a copy of the run whose config.yaml names it, with env.vector: sync."
            )

    rng = np.random.default_rng(seed)

    random_steps = round(args.random_share * steps)
    players = {
        "policy": (Actor(spaces, rng, policy, args.epsilon), steps - random_steps),
        "random": (Actor(spaces, rng), random_steps),
    }
    returns: dict[str, list[float]] = {name: [] for name in players}

    def episodes() -> Iterator[Episode]:
        with tqdm(total=steps, unit="step", desc="Collecting", leave=False, disable=None) as bar:
            for name, (actor, budget) in players.items():
                for episode in play(env, actor, budget):
                    returns[name].append(float(episode.rewards.sum()))
                    bar.update(len(episode.rewards))
                    yield episode

    description = (
        f"{steps - random_steps} steps of a policy's {args.weights} weights with epsilon {args.epsilon:g}, "
        f"then {random_steps} steps of random actions, with seed {seed}."
    )
    with make_env(config) as env:
        if mismatch := spaces.mismatch(Spaces(env.observation_space, env.action_space)):
            raise InputError(f"{config.id} has changed since {args.run} was trained: {mismatch}")
        statistics = wrapper_statistics.load(run.weights_dir(args.weights))
        wrapper_statistics.install(env, statistics, frozen=True)
        with new_folder(out) as staging:
            write_minari(staging, out.resolve().name, episodes(), env, config, description)

    print(f"Wrote {steps} steps of {config.id} to {out}")
    for name, (_, budget) in players.items():
        if budget:
            mean = show_number(fmean(returns[name]))
            print(f"  {name}: {budget} steps in {len(returns[name])} episode(s), mean return {mean}")
    code = ["--trust", *(f"--config-dir={folder}" for folder in ADDED_DIRS)] if args.trust else []
    print("Train on it:", shlex.join(["border-hydra", "agent=bc", f"dataset.source={_quoted(out)}", *code]))


def _quoted(path: Path) -> str:
    """Return the absolute path, in double quotes if Hydra's grammar would not read it as text."""
    from hydra.core.override_parser.types import Quote, QuotedString

    text = str(path.resolve())
    if re.fullmatch(r"[-\w./]+", text, re.ASCII):
        return text
    return QuotedString(text.replace("${", r"\${"), Quote.double).with_quotes()
