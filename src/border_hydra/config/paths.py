"""Handles the file paths in a config: those of its inputs, and those that point into its run folder."""

import copy
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from border_hydra.config.run import IN_MEMORY
from border_hydra.config.schema import marked_keys, marks
from border_hydra.config.secrets import map_strings

OUTPUT_DIR = "${hydra:runtime.output_dir}"


def path_keys() -> list[str]:
    """List the dotted keys that may name an input file or folder."""
    return [key for key, own in marked_keys().items() if own.get("path")]


def pin_paths(raw: dict[str, Any], base: Path = Path()) -> dict[str, Any]:
    """Return a copy whose input paths are absolute if they exist, so that it works from any directory."""
    raw = copy.deepcopy(raw)
    for key in path_keys():
        *sections, name = key.split(".")
        node: Any = raw
        for section in sections:
            node = node.get(section) if isinstance(node, dict) else None
        if isinstance(node, dict) and name in node:
            node[name] = absolute(node[name], base)
    return raw


def keys_mentioning_folder(
    config: Mapping[str, Any], folder: Path, above: str = ""
) -> Iterator[tuple[str, Any]]:
    """Yield each dotted key whose value mentions `folder`, and that value with `OUTPUT_DIR` in its place.

    Input paths, such as `init.run`, are left out.
    """
    spellings = sorted({os.path.abspath(folder), os.path.realpath(folder)}, key=len, reverse=True)
    pattern = re.compile(f"({'|'.join(map(re.escape, spellings))})(?=/|$)")
    for name, value in config.items():
        if isinstance(value, dict):
            yield from keys_mentioning_folder(value, folder, f"{above}{name}.")
        elif not marks(f"{above}{name}").get("path"):
            replaced = map_strings(value, lambda text: pattern.sub(OUTPUT_DIR, text))
            if repr(replaced) != repr(value):  # by repr, since NaN differs from itself
                yield f"{above}{name}", replaced


def absolute(value: Any, base: Path) -> Any:
    """Make a path, or each of a list, absolute if it exists relative to `base`. Leave anything else."""
    if isinstance(value, list | tuple):
        return [absolute(item, base) for item in value]
    if not (isinstance(value, str | Path) and value) or str(value).startswith(IN_MEMORY):
        return value
    path = base / Path(value).expanduser()
    return str(path.resolve()) if path.exists() else value
