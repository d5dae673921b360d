"""Defines the options that several commands take."""

import argparse


def add_code_options(parser: argparse.ArgumentParser) -> None:
    """Add `--trust` and `--config-dir`, which say whether a user's own code may run, and where it is."""
    parser.add_argument("--trust", action="store_true", help="import the code that the folder names")
    parser.add_argument(
        "--config-dir",
        "-cd",
        action="append",
        default=[],
        metavar="DIR",
        help="a folder of your own groups and Python files",
    )


def add_weights_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--weights", choices=("best", "last"), default="best", help="which weights to use; default: best"
    )
