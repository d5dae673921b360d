"""Reads a run's config from a file that has come without its folder, and finds the inputs that it names."""

import os
from collections.abc import Set
from pathlib import Path, PureWindowsPath
from typing import Any

from border_hydra import supplied
from border_hydra.config.compose.raw import Raw, value_at, with_value
from border_hydra.config.paths import path_keys
from border_hydra.config.secrets import REFERENCE
from border_hydra.config.yaml_file import read_yaml
from border_hydra.console import log
from border_hydra.errors import InputError
from border_hydra.runs import migrate
from border_hydra.runs.artifacts import is_address


def read_config_file(file: Path) -> Raw:
    """Return the config in today's format. A run saved it, `--cfg job` printed it, or W&B kept it."""
    raw = read_yaml(file)
    if isinstance(raw, dict) and not {"_wandb", "wandb_version"}.isdisjoint(raw):
        raw = _unwrapped(raw)
    if isinstance(raw, dict) and "defaults" in raw:
        raise InputError(
            f"{file} has a `defaults` list, so it is a preset and not a whole config. Put it in "
            f"DIR/experiment/, and run: border-hydra --config-dir DIR experiment={file.stem}"
        )
    if not isinstance(raw, dict) or not isinstance(raw.get("agent"), dict):
        raise InputError(
            f"{file} is not a run's config: it has no `agent` section. Give the config.yaml of a run folder."
        )
    raw.pop("hydra", None)
    if migrate.VERSION_KEY not in raw:
        _check_resolved(raw, file)
    return migrate.lone_config(raw, file)


def with_inputs_found(raw: Raw, file: Path, given: Set[str]) -> Raw:
    """Return the config with the absolute path of each input, and refuse one that is not on this machine.

    An input that one of the keys `given` replaces need not be there.
    """
    for key in path_keys():
        if (value := value_at(raw, key)) and not {key, key.partition(".")[0]} & given:
            is_list = isinstance(value, list)
            found = [_find(each, key, file) for each in (value if is_list else [value])]
            raw = with_value(raw, key, found if is_list else found[0])
    return raw


def is_same_data(raw: Raw, file: Path, source: Any) -> bool:
    """Return whether `source` is the config's own data, or has the file names of data that is not here."""

    def is_same(old: Any, new: Any) -> bool:
        if not (isinstance(old, str) and isinstance(new, str)):
            return False
        if found := _places(old, file):
            return Path(new).expanduser().resolve() in found
        return _name(old) == _name(new) and not _is_no_path(old, "dataset.source")

    saved = value_at(raw, "dataset.source")
    old, new = (each if isinstance(each, list) else [each] for each in (saved, source))
    return len(old) == len(new) and all(map(is_same, old, new))


def _places(path: str, file: Path) -> list[Path]:
    """List where the path exists. A relative one is looked for beside the file and in the working folder."""
    places = [os.path.join(base, os.path.expanduser(path)) for base in (file.parent, Path.cwd())]
    return list(dict.fromkeys(Path(place).resolve() for place in places if os.path.exists(place)))


def _find(value: Any, key: str, file: Path) -> Any:
    if not isinstance(value, str):  # the schema will refuse it
        return value
    found = _places(value, file)
    if len(found) > 1:
        raise InputError(
            f"{file} has {key}={value}, which could be {found[0]} or {found[1]}. Add {key}=PATH."
        )
    if found:
        if not Path(value).is_absolute():
            log.info("%s=%s is %s.", key, value, found[0])
        return str(found[0])
    if _is_no_path(value, key):
        return value
    relative = not (value.startswith(("/", "~")) or PureWindowsPath(value).is_absolute())
    where = (
        "is neither beside that file nor in the working directory" if relative else "is not on this machine"
    )
    beside = file.parent / _name(value)
    advice = (
        f"If {beside} is a copy, add {key}={beside}"
        if os.path.exists(beside)
        else f"Get a copy, and add {key}=PATH"
    )
    raise InputError(f"{file} has {key}={value}, which {where}. {advice}")


def _is_no_path(value: str, key: str) -> bool:
    """Return whether the value is an address, a variable, data in memory or a Minari id."""
    from border_hydra.datasets.load import MINARI_ID

    is_id = key == "dataset.source" and MINARI_ID.fullmatch(value)
    return bool(is_id or is_address(value) or REFERENCE.search(value) or supplied.is_supplied(value))


def _name(path: str) -> str:
    return PureWindowsPath(path).name  # which splits at either kind of slash


def _unwrapped(stored: Raw) -> Raw:
    """W&B puts each section under `value`, beside its own entries and a sweep's dotted keys."""
    return {
        key: entry["value"]
        for key, entry in stored.items()
        if isinstance(entry, dict) and "value" in entry and key != "_wandb" and "." not in str(key)
    }


def _check_resolved(data: Any, file: Path, key: str = "") -> None:
    """Refuse an interpolation that `--cfg job` has left in. A saved config's text is never resolved."""
    if isinstance(data, dict | list):
        for name, value in data.items() if isinstance(data, dict) else enumerate(data):
            _check_resolved(value, file, f"{key}.{name}" if key else str(name))
    elif isinstance(data, str) and "${" in REFERENCE.sub("", data.replace("${oc.decode:", "")):
        raise InputError(
            f"{file} has {key}={data}, an interpolation that was never resolved. Write its value there, or "
            "make the file again with --cfg job --resolve."
        )
