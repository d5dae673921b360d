"""`border-hydra resume`: continue a run or a sweep from its folder."""

import argparse
from pathlib import Path

from border_hydra.commands.options import add_code_options
from border_hydra.config.compose.folders import add_config_dirs
from border_hydra.jobs.train import resume_run
from border_hydra.runs.folder import MANIFEST
from border_hydra.sweeps.resume import resume_sweep


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="border-hydra resume", description="Continue a stopped run or sweep, or extend a finished one."
    )
    parser.add_argument("folder", type=Path, metavar="RUN_OR_SWEEP", help="its folder")
    parser.add_argument("overrides", nargs="*", metavar="OVERRIDES", help="such as trainer.max_opts=50000")
    add_code_options(parser)
    return parser


def main(argv: list[str]) -> int:
    args = build_parser().parse_intermixed_args(argv)
    config_dirs = add_config_dirs(args.config_dir)
    if (args.folder.expanduser() / MANIFEST).is_file():
        return resume_sweep(args.folder, args.overrides, args.trust, config_dirs)
    return resume_run(args.folder, args.overrides, args.trust).exit_status
