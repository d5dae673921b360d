"""`border-hydra rerun RUN [-m] [OVERRIDES]`: start a new run or sweep from an earlier run's config."""

import argparse
from pathlib import Path

from border_hydra.commands.options import add_code_options
from border_hydra.commands.train import train
from border_hydra.config.compose.folders import add_config_dirs


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="border-hydra rerun", description="Train a new run from an earlier run's config.yaml."
    )
    parser.add_argument("run", metavar="RUN", help="a run folder, a config file or a wandb:// address")
    parser.add_argument(
        "overrides",
        nargs="*",
        default=[],
        metavar="OVERRIDES",
        help="KEY=VALUE or GROUP=OPTION; hydra.run.dir=DIR chooses the new folder",
    )
    parser.add_argument("--multirun", "-m", action="store_true", help="sweep over comma-separated values")
    add_code_options(parser)
    return parser


def main(argv: list[str]) -> int:
    args = build_parser().parse_intermixed_args(argv)

    from border_hydra.config.compose.overrides import key_of, normalize_overrides, parse_override
    from border_hydra.config.compose.saved import for_new_task, overrides_for_new_run
    from border_hydra.config.trust import check_trusted
    from border_hydra.runs.artifacts import run_folder
    from border_hydra.runs.config_file import is_same_data, read_config_file, with_inputs_found
    from border_hydra.runs.folder import RunFolder

    config_dirs = add_config_dirs(args.config_dir)
    source = run_folder(args.run).path
    if _is_in_its_run_folder(source):
        source = source.parent
    keys, folder, own_env = set(map(key_of, args.overrides)), None, None
    if source.is_file() or (source.suffix in (".yaml", ".yml") and not source.is_dir()):
        saved = read_config_file(source)
        check_trusted(saved, source, args.trust)
        saved = with_inputs_found(saved, source, keys)
        for parsed in map(parse_override, normalize_overrides(args.overrides, sweep=True)):
            if parsed.key_or_group == "dataset.source" and is_same_data(saved, source, parsed.value()):
                keys.discard("dataset.source")  # the task stays the same
    else:
        run = RunFolder(source)
        saved, folder, own_env = run.read_config(args.trust), run.job_dir(), run.job_summary().get("own_env")
        if args.trust:  # a sweep's workers need the run's own code too
            config_dirs += [each for each in run.config_dirs() if each not in config_dirs]
    saved = for_new_task(saved, keys, own_env)
    check_trusted(saved, source, args.trust)
    args.overrides = overrides_for_new_run(saved, folder, args.overrides)
    return train(args, config_dirs, saved)


def _is_in_its_run_folder(file: Path) -> bool:
    beside = (*file.parent.glob("spaces.json"), *file.parent.glob("seed-*/spaces.json"))
    return file.name == "config.yaml" and bool(beside)
