"""`border-hydra rerun RUN [-m] [OVERRIDES]`: start a new run or sweep from an earlier run's config."""

import argparse
from pathlib import Path

from border_hydra.commands.options import add_code_options
from border_hydra.commands.train import train
from border_hydra.config.compose.folders import add_config_dirs


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="border-hydra rerun", description="Train a new run from an earlier run's config.yaml."
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument(
        "overrides",
        nargs="*",
        default=[],
        metavar="OVERRIDES",
        help="KEY=VALUE or GROUP=OPTION; hydra.run.dir=DIR chooses the new folder",
    )
    parser.add_argument("--multirun", "-m", action="store_true", help="sweep over comma-separated values")
    add_code_options(parser)
    args = parser.parse_intermixed_args(argv)

    from border_hydra.config.compose.overrides import key_of
    from border_hydra.config.compose.saved import for_new_task, overrides_for_new_run
    from border_hydra.config.trust import check_trusted
    from border_hydra.runs.folder import RunFolder

    config_dirs = add_config_dirs(args.config_dir)
    run = RunFolder(args.run)
    saved = run.read_config(args.trust)
    if args.trust:  # a sweep's workers need the run's own code too
        config_dirs += [folder for folder in run.config_dirs() if folder not in config_dirs]
    saved = for_new_task(saved, set(map(key_of, args.overrides)), run.job_summary().get("own_env"))
    check_trusted(saved, run.path, args.trust)
    args.overrides = overrides_for_new_run(saved, run.job_dir(), args.overrides)
    return train(args, config_dirs, saved)
