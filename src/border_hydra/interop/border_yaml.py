"""Load and save a config as Border's YAML. Nothing here imports torch."""

import logging
from pathlib import Path
from typing import Any, TypeVar

from border_hydra.errors import InputError
from border_hydra.interop.border_reader import BorderFile
from border_hydra.interop.border_writer import border_text
from border_hydra.runs.atomic import write_atomic

T = TypeVar("T")

log = logging.getLogger("border_hydra")


def load_config(cls: type[T], path: Path | str) -> T:
    """Read an optimizer, network, actor, MultiCritic, agent, trainer or buffer config."""
    file = BorderFile(path)
    config = file.read(cls)
    for key in file.unused:
        if key not in ("device", "phantom", "train"):  # in every agent's file, and no setting of an agent
            log.info("%s: %s is not used.", file.where(key), key)
    return config


def save_config(config: Any, path: Path | str) -> None:
    """Write a config. Training settings that Border lacks are left out, each with a line that says so.

    An unset size is written as 0, and an unset limit or entropy target as `~`. Set those if Border is to
    load the file.
    """
    text, left_out = border_text(config)
    try:
        write_atomic(Path(path), text)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error
    for setting in left_out:
        log.info("%s leaves out %s, which Border lacks.", path, setting)
