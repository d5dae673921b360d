"""`border-hydra rerun RUN [OVERRIDES]`: a new run from an earlier run's config."""

import argparse
from pathlib import Path

from border_hydra.commands.options import add_code_options
from border_hydra.config.folders import add_config_dirs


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
    add_code_options(parser)
    args = parser.parse_intermixed_args(argv)

    from border_hydra.config.compose import apply_overrides, compose_run
    from border_hydra.config.overrides import key_of
    from border_hydra.runs.folder import RunFolder
    from border_hydra.training.jobs import run_new

    config_dirs = add_config_dirs(args.config_dir)
    placing = [override for override in args.overrides if key_of(override) == "hydra.run.dir"]
    changes = [override for override in args.overrides if override not in placing]
    raw = apply_overrides(RunFolder(args.run).read_config(args.trust), changes, config_dirs)
    return run_new(raw, compose_run(placing)[1] if placing else None, args.trust).exit_status
