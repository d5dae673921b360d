"""`border-hydra eval`: play a run's policy and print its returns."""

import argparse
import dataclasses
import json
import statistics
from contextlib import closing
from pathlib import Path

from border_hydra.commands.options import add_code_options
from border_hydra.config.checks import MAX_EPISODES
from border_hydra.config.folders import add_config_dirs
from border_hydra.config.trust import ENVIRONMENT, POLICY
from border_hydra.errors import InputError
from border_hydra.readable import show_number, show_numbers
from border_hydra.runs.console import log, stdout_to_stderr
from border_hydra.runs.folder import RunFolder


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="border-hydra eval", description="Evaluate a run's policy.")
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("--episodes", type=int, metavar="N", help="default: the run's evaluation.episodes")
    parser.add_argument("--weights", choices=["best", "last"], default="best")
    parser.add_argument("--seed", type=int, metavar="N", help="the first episode's seed; default: the run's")
    parser.add_argument("--video", action="store_true", help="record the episodes into RUN/videos/")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_code_options(parser)
    return parser


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    if args.episodes is not None and args.episodes < 1:
        raise InputError(f"--episodes {args.episodes} is too few. Give 1 or more.")
    if args.episodes is not None and args.episodes > MAX_EPISODES:
        raise InputError(f"--episodes {args.episodes} is above the limit of {MAX_EPISODES:,}. Give fewer.")
    if args.seed is not None and args.seed < 0:
        raise InputError(f"--seed {args.seed} is negative. Give 0 or more.")
    add_config_dirs(args.config_dir)
    folder = RunFolder(args.run)
    if not (folder.read_config(args.trust, (*POLICY, *ENVIRONMENT)).get("env") or {}).get("id"):
        raise InputError(f"{args.run} has no environment to evaluate in. Set env.id in its config.yaml.")
    folder.weights_dir(args.weights)  # refuses before the wait for torch

    from border_hydra.config.score import normalized_score
    from border_hydra.envs import wrapper_statistics
    from border_hydra.envs.evaluate import Evaluator
    from border_hydra.envs.manners import bad_habit
    from border_hydra.runs.policy import load_policy
    from border_hydra.training.hardware import repeatable_torch
    from border_hydra.training.task import configured_reference

    with stdout_to_stderr():
        policy = load_policy(args.run, args.weights, args.trust)
        config, env = policy.config, policy.config.env
        if bad_habit(env, policy.spaces, several=True) == "shared":
            log.warning(f"The instances of {env.id} share a simulator, so episodes are played one by one.")
            env = dataclasses.replace(env, exclusive=True)
    evaluation = dataclasses.replace(
        config.evaluation,
        episodes=args.episodes or config.evaluation.episodes or 10,
        seed=config.evaluation.seed if args.seed is None else args.seed,
        video=args.video,
    )
    video = folder.path / "videos" / f"eval-{args.weights}.mp4" if args.video else None
    with (
        stdout_to_stderr(),
        repeatable_torch(config.threads),
        closing(Evaluator(env, evaluation, policy.spaces)) as evaluator,
    ):
        if video:
            video.parent.mkdir(exist_ok=True)
        evaluator.statistics = wrapper_statistics.load(folder.weights_dir(args.weights))
        episodes = evaluator.run(policy, video)

    returns = [episode["return"] for episode in episodes]
    mean, std = statistics.fmean(returns), statistics.pstdev(returns)
    extras: dict[str, float | str] = {}
    if reference := configured_reference(config):
        extras["normalized_score"] = normalized_score(mean, reference)
    if successes := [episode["is_success"] for episode in episodes if "is_success" in episode]:
        extras["success_rate"] = statistics.fmean(successes)
    if video:
        extras["video"] = str(video)
    if args.json:
        print(json.dumps({"return_mean": mean, "return_std": std, "returns": returns, **extras}))
    else:
        spread, middle = show_numbers([std, mean])  # first, so that a small spread does not read as none
        print(f"Return {middle} ± {spread} over {len(returns)} episodes ({args.weights} weights)")
        for name, value in extras.items():
            shown = value if isinstance(value, str) else show_number(value)
            print(f"{name.replace('_', ' ').capitalize()}: {shown}")
    return 0
