"""The paths of a config's inputs."""

import copy
from pathlib import Path
from typing import Any


def pin_paths(raw: dict[str, Any]) -> dict[str, Any]:
    """A copy in which those that exist are absolute, so that it can be used from any directory."""
    raw = copy.deepcopy(raw)
    for section, key in (("dataset", "source"), ("init", "run")):
        if isinstance(raw.get(section), dict) and key in raw[section]:
            raw[section][key] = _absolute(raw[section][key])
    return raw


def _absolute(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_absolute(item) for item in value]
    path = Path(value).expanduser() if isinstance(value, str | Path) and value else None
    return str(path.resolve()) if path and path.exists() else value
