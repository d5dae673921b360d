"""Starts the `border-hydra` program. It imports a command only to run it, so that help is quick."""

import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from border_hydra.commands.help import COMMANDS
from border_hydra.console import configure_logging, ignoring_output_errors_until_exit
from border_hydra.errors import InputError, did_you_mean, machine_cause

_TRAINING = ("train", "resume", "rerun")  # these go on when their output cannot be written
_LISTING = ("status", "report")  # these run no user code, so a broken pipe can only be stdout


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    configure_logging()
    try:
        module, arguments = _split_command(arguments)
        with ignoring_output_errors_until_exit() if module in _TRAINING else nullcontext():
            status: int = importlib.import_module(f"border_hydra.commands.{module}").main(arguments)
        if module in _LISTING:
            sys.stdout.flush()
    except InputError as error:
        print(f"border-hydra: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as under `| head`
        if module not in _LISTING:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush fails too
        return 141
    except OSError as error:
        if not (cause := machine_cause(error)):
            raise
        print(f"border-hydra: {cause}.", file=sys.stderr)
        return 1
    except SystemExit as stop:  # argparse's way of ending, after help or a usage error
        if isinstance(stop.code, str):
            raise
        return stop.code or 0
    except KeyboardInterrupt:  # before training began, or in a command that has nothing to save
        return 130
    return status


def _split_command(arguments: list[str]) -> tuple[str, list[str]]:
    """Return the command's module and its arguments. A line that starts with no command trains."""
    word = arguments[0] if arguments else "-"
    if "=" in word or word.startswith(("-", "~")):
        return "train", arguments
    if word == "train":
        return "train", arguments[1:]
    if word == "help":
        return _split_command([*arguments[1:2], "--help"])
    if word not in COMMANDS:
        raise InputError(
            f"Unknown command {word}.{did_you_mean(word, COMMANDS)} The commands are: {', '.join(COMMANDS)}. "
            "To train, give KEY=VALUE overrides; --help lists them."
        )
    return "import_" if word == "import" else word, arguments[1:]
