"""`border-hydra eval`: play a run's policy and print its returns."""

import argparse
import dataclasses
import json
import statistics
from contextlib import closing

from border_hydra.commands.options import add_code_options, add_weights_option
from border_hydra.config.checks import MAX_EPISODES
from border_hydra.config.compose.folders import add_config_dirs
from border_hydra.config.trust import ENVIRONMENT, POLICY, check_links
from border_hydra.console import stdout_to_stderr
from border_hydra.errors import InputError
from border_hydra.readable import show_number, show_numbers
from border_hydra.runs.artifacts import is_address, run_folder
from border_hydra.runs.folder import new_output_dir

_EPILOG = """\
The JSON has `return_mean`, `return_std` and `returns` and, where they apply, `normalized_score`,
`success_rate`, `success_once` and `video`."""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="border-hydra eval", description="Evaluate a run's policy.", epilog=_EPILOG
    )
    parser.add_argument("run", metavar="RUN", help="a run folder, or a wandb:// address")
    parser.add_argument(
        "--episodes", type=int, metavar="N", help="how many to play; default: the run's evaluation.episodes"
    )
    add_weights_option(parser)
    parser.add_argument(
        "--seed",
        type=int,
        metavar="N",
        help="the first episode's seed; default: one that the run has not used",
    )
    parser.add_argument("--video", action="store_true", help="record the episodes into RUN/videos/")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_code_options(parser)
    return parser


def main(argv: list[str]) -> int:
    args = build_parser().parse_args(argv)
    if args.episodes is not None and args.episodes < 1:
        raise InputError(f"--episodes {args.episodes} is too few. Give 1 or more.")
    if args.episodes is not None and args.episodes > MAX_EPISODES:
        raise InputError(f"--episodes {args.episodes} is above the limit of {MAX_EPISODES:,}. Give fewer.")
    if args.seed is not None and args.seed < 0:
        raise InputError(f"--seed {args.seed} is negative. Give 0 or more.")
    add_config_dirs(args.config_dir)
    folder = run_folder(args.run)
    if not (folder.read_config(args.trust, (*POLICY, *ENVIRONMENT)).get("env") or {}).get("id"):
        raise InputError(f"{args.run} has no environment to evaluate in. Set env.id in its config.yaml.")
    folder.weights_dir(args.weights)  # refuses before the wait for torch
    if args.video:
        check_links(folder.path, args.trust)

    from border_hydra.config.score import normalized_score
    from border_hydra.envs import wrapper_statistics
    from border_hydra.envs.batched.evaluate import make_evaluator
    from border_hydra.envs.batched.identify import identified
    from border_hydra.envs.checks import exclusive_if_shared
    from border_hydra.runs.policy import load_policy
    from border_hydra.training.hardware import repeatable_torch
    from border_hydra.training.task import configured_reference

    with stdout_to_stderr():
        policy = load_policy(folder.path, args.weights, args.trust)
        config = policy.config
    # best/ was picked on the run's own episodes, so its score on those is partly luck.
    fresh = config.evaluation.seed + config.evaluation.episodes
    evaluation = dataclasses.replace(
        config.evaluation,
        episodes=args.episodes or config.evaluation.episodes or 10,
        seed=fresh if args.seed is None else args.seed,
        video=args.video,
    )
    video = None
    if args.video:
        videos = new_output_dir("eval") if is_address(args.run) else folder.path / "videos"
        video = videos / f"eval-{args.weights}.mp4"
    with (
        stdout_to_stderr(),
        repeatable_torch(config.threads),
        identified(config.env, config.seed) as found,
        closing(
            make_evaluator(exclusive_if_shared(found, policy.spaces, several=True), evaluation, policy.spaces)
        ) as evaluator,
    ):
        if video:
            video.parent.mkdir(exist_ok=True)
        evaluator.statistics = wrapper_statistics.load(folder.weights_dir(args.weights))
        episodes = evaluator.run(policy, video, evaluation.deterministic)

    returns = [episode["return"] for episode in episodes]
    mean, std = statistics.fmean(returns), statistics.pstdev(returns) if evaluator.distinct > 1 else None
    extras: dict[str, float | str] = {}
    if reference := configured_reference(config):
        extras["normalized_score"] = normalized_score(mean, reference)
    for name, key in (("success_rate", "is_success"), ("success_once", "success_once")):
        if successes := [episode[key] for episode in episodes if key in episode]:
            extras[name] = statistics.fmean(successes)
    if video:
        extras["video"] = str(video)
    if args.json:
        print(json.dumps({"return_mean": mean, "return_std": std, "returns": returns, **extras}))
    else:
        if std is None:
            repeated = f", which all {len(returns)} seeds gave" if len(returns) > 1 else ""
            print(f"Return {show_number(mean)} in one episode{repeated} ({args.weights} weights)")
        else:
            spread, middle = show_numbers([std, mean])  # first, so that a small spread does not read as none
            print(f"Return {middle} ± {spread} (SD) over {len(returns)} episodes ({args.weights} weights)")
        for name, value in extras.items():
            shown = value if isinstance(value, str) else show_number(value)
            print(f"{name.replace('_', ' ').capitalize()}: {shown}")
    return 0
