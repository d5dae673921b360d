"""`border-hydra [OVERRIDES]`: train, sweep, or show the config."""

import argparse
from pathlib import Path
from typing import NoReturn

from border_hydra.commands.help import help_text
from border_hydra.commands.options import add_code_options
from border_hydra.config.folders import add_config_dirs
from border_hydra.errors import InputError

_SWEEP_GROUPS = ("search=", "hydra/launcher=", "hydra/sweeper=")
_INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def main(argv: list[str]) -> int:
    args = _arguments(argv)
    config_dirs = add_config_dirs(args.config_dir)
    if args.help:
        print(help_text(config_dirs))
    elif args.version:
        from importlib.metadata import version

        print(f"border-hydra {version('border-hydra')}")
    elif args.cfg or args.info:
        _show(args, config_dirs)
    elif args.multirun or "hydra.mode=MULTIRUN" in args.overrides:
        from border_hydra.sweeps.multirun import run_sweep

        return run_sweep(args.overrides, config_dirs)
    else:
        from border_hydra.config.compose import compose_run
        from border_hydra.training.jobs import run_new

        for override in args.overrides:
            if override.lstrip("+").startswith(_SWEEP_GROUPS):
                raise InputError(f"{override} is for sweeps, and would do nothing here. Add -m.")
        return run_new(*compose_run(args.overrides, config_dirs), args.trust).exit_status
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. Overrides are written KEY=VALUE; --help lists the options.")


def _arguments(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--version", action="store_true")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--cfg", "-c", choices=("job", "hydra", "all"))
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("--package", "-p")
    parser.add_argument("--info", "-i", nargs="?", const="all", choices=_INFO)
    add_code_options(parser)
    args = parser.parse_intermixed_args(argv)
    if (args.resolve or args.package) and not args.cfg:
        raise InputError("--resolve and --package go with --cfg, as in: --cfg job --package optimizer")
    if args.multirun and args.trust:
        raise InputError(
            "--trust is for single runs. For a sweep, name the dataset's environment with env.id."
        )
    if args.multirun and (args.cfg or args.info):
        raise InputError("--cfg and --info show one job. Leave out -m, and give each key one value.")
    return args


def _show(args: argparse.Namespace, config_dirs: list[Path]) -> None:
    from hydra.types import RunMode
    from omegaconf import OmegaConf

    from border_hydra.config.compose import hydra_app, to_raw, translated_errors
    from border_hydra.config.resolve import resolve

    with hydra_app(config_dirs) as hydra, translated_errors(args.overrides):
        if args.info:
            hydra.show_info(args.info, "config", args.overrides)
            return
        # A mistyped key would otherwise be shown as if it had taken effect.
        cfg = hydra.compose_config("config", args.overrides, RunMode.RUN)
        resolve(to_raw(cfg), training=False)
        if args.package not in (None, "_global_") and OmegaConf.select(cfg, args.package) is None:
            raise InputError(f"--package {args.package} is not a section of the config, or is null.")
        hydra.show_cfg("config", args.overrides, args.cfg, args.package, args.resolve)
