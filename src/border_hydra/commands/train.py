"""`border-hydra [OVERRIDES]`: train, sweep, or show the config."""

import argparse
import os
import re
import sys
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn

from border_hydra.commands.help import help_text
from border_hydra.commands.options import add_code_options
from border_hydra.config.compose.folders import PRIMARY, add_config_dirs
from border_hydra.errors import InputError

_SWEEP_GROUPS = ("search=", "hydra/launcher=", "hydra/sweeper=")
_FIRST_RUN = "experiment=dqn_cartpole"
# Overrides that choose nothing about what is learned, or how.
_NO_CHOICE = r"[+~]*(hydra|logger|seed|n_seeds|name|device|threads|compile)\b"
_INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def main(argv: list[str]) -> int:
    args = _arguments(argv)
    config_dirs = add_config_dirs(args.config_dir)
    if args.help:
        print(help_text(config_dirs))
    elif args.version:
        from importlib.metadata import version

        print(f"border-hydra {version('border-hydra')}")
    elif args.shell_completion:
        _complete(args.overrides, config_dirs)
    else:
        if not config_dirs and all(re.match(_NO_CHOICE, override) for override in args.overrides):
            print(f"No agent, task or setting was chosen, so this is {_FIRST_RUN}.", file=sys.stderr)
            args.overrides.insert(0, _FIRST_RUN)
        if not (args.cfg or args.info):
            return train(args, config_dirs)
        _show(args, config_dirs)
    return 0


def train(args: argparse.Namespace, config_dirs: list[Path], saved: dict[str, Any] | None = None) -> int:
    """Train one run or a sweep, from conf/ or from a `saved` config, and return the exit status."""
    if args.multirun or "hydra.mode=MULTIRUN" in args.overrides:
        from border_hydra.sweeps.multirun import run_sweep

        return run_sweep(args.overrides, config_dirs, saved, args.trust)

    from border_hydra.jobs.hydra_job import run_as_job
    from border_hydra.jobs.train import run_new

    for override in args.overrides:
        if override.lstrip("+").startswith(_SWEEP_GROUPS):
            raise InputError(f"{override} is for sweeps, and would do nothing here. Add -m.")
    result = run_as_job(args.overrides, config_dirs, partial(run_new, trust=args.trust), saved)
    return result.exit_status


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. Overrides are written KEY=VALUE; --help lists the options.")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser for training. `help_text` describes its options."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--version", action="store_true")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--cfg", "-c", choices=("job", "hydra", "all"))
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("--package", "-p")
    parser.add_argument("--info", "-i", nargs="?", const="all", choices=_INFO)
    parser.add_argument("--shell-completion", "-sc", action="store_true")
    add_code_options(parser)
    return parser


def _arguments(argv: list[str]) -> argparse.Namespace:
    args = build_parser().parse_intermixed_args(argv)
    if (args.resolve or args.package) and not args.cfg:
        raise InputError("--resolve and --package go with --cfg, as in: --cfg job --package optimizer")
    if args.multirun and (args.cfg or args.info):
        raise InputError("--cfg and --info show one job. Leave out -m, and give each key one value.")
    return args


def _show(args: argparse.Namespace, config_dirs: list[Path]) -> None:
    from omegaconf import OmegaConf

    from border_hydra.config.compose.composer import compose_config, hydra_app, output_dir, raw_for_folder
    from border_hydra.config.compose.overrides import path_override
    from border_hydra.config.compose.raw import resolving, translated_errors
    from border_hydra.config.resolve import resolve

    with hydra_app(config_dirs) as hydra, translated_errors(args.overrides):
        if args.info:
            hydra.show_info(args.info, PRIMARY, args.overrides)
            return
        cfg = compose_config(hydra, args.overrides)
        # A mistyped key would otherwise be shown as if it had taken effect.
        resolve(raw_for_folder(cfg, output_dir(cfg, "run")), training=False)
        folder = path_override("hydra.runtime.output_dir", cfg.hydra.runtime.output_dir)
        with resolving(cfg):  # also restores the current Hydra config, which `show_cfg` replaces
            if args.package not in (None, "_global_") and OmegaConf.select(cfg, args.package) is None:
                raise InputError(f"--package {args.package} is not a section of the config, or is null.")
            overrides = [*args.overrides, folder] if args.resolve else args.overrides
            hydra.show_cfg(PRIMARY, overrides, args.cfg, args.package, args.resolve)


def _complete(request: list[str], config_dirs: list[Path]) -> None:
    """Run Hydra's shell completion, giving it only the overrides of the line that is being typed."""
    from hydra.core.utils import env_override
    from hydra.errors import HydraException

    from border_hydra.config.compose.composer import hydra_app

    if len(request) != 1 or not re.fullmatch(r"(install|uninstall|query)=(bash|zsh|fish)", request[0]):
        raise InputError(
            '-sc takes install=SHELL, for bash, zsh or fish: eval "$(border-hydra -sc install=bash)"'
        )
    *typed, last = re.split(r"\s+", os.environ.get("COMP_LINE", "").lstrip())[1:] or [""]
    named = [Path(word).expanduser() for flag, word in pairwise(typed) if flag in ("-cd", "--config-dir")]
    words = [word for word in typed if word == "-m" or ("=" in word and not word.startswith("-"))]
    line = " ".join(["border-hydra", *words, last])
    with hydra_app([*config_dirs, *filter(Path.is_dir, named)]) as hydra, env_override({"COMP_LINE": line}):
        if not last.startswith("-"):
            with suppress(InputError, HydraException):  # half a command is often a wrong one
                hydra.shell_completion(PRIMARY, request)
