"""Converts between OmegaConf's configs and plain data, and turns Hydra's errors into `InputError`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from border_hydra.config.compose.overrides import key_of
from border_hydra.config.compose.references import resolve_interpolations
from border_hydra.config.secrets import map_strings
from border_hydra.errors import InputError, did_you_mean

Raw = dict[str, Any]  # a config as plain data, as config.yaml stores it

_ABSENT = object()


def to_raw(cfg: DictConfig) -> Raw:
    """Return a composed config, without `hydra`, as plain data. What may be a secret stays a reference."""
    with resolving(cfg):
        return resolve_interpolations(cfg)


@contextmanager
def resolving(cfg: DictConfig) -> Iterator[None]:
    """Make `${hydra:...}` read this config's `hydra` section within the block, and translate errors."""
    current = HydraConfig.instance()
    previous = current.cfg
    if "hydra" in cfg:
        current.cfg = cfg  # type: ignore[assignment]
    try:
        with translated_errors(()):
            yield
    finally:
        current.cfg = previous


def as_written(node: Any) -> Any:
    """Return a section or a list as plain data, with its interpolations unresolved."""
    return OmegaConf.to_container(node, resolve=False)


def value_at(data: Any, key: str) -> Any:
    """Return the value of a dotted key in plain data, or None."""
    for name in key.split("."):
        data = data.get(name) if isinstance(data, dict) else None
    return data


def with_value(data: Raw, key: str, value: Any) -> Raw:
    """Return a copy with a dotted key set. It shares the other sections with `data`."""
    name, _, below = key.partition(".")
    return {**data, name: with_value(data[name], below, value) if below else value}


def rebase(edited: Any, original: Any, onto: Any) -> Any:
    """Return `onto` with the changes that turn `original` into `edited`, as in a three-way merge."""
    if edited == original:
        return onto
    versions = (edited, original, onto)
    if not all(isinstance(each, dict) for each in versions):
        return edited
    values = {key: rebase(*(each.get(key, _ABSENT) for each in versions)) for key in edited | onto}
    return {key: value for key, value in values.items() if value is not _ABSENT}


def escaped(data: Any) -> Any:
    """Escape every `${` in plain data, so that OmegaConf does not interpolate it."""
    return map_strings(data, lambda text: re.sub(r"(\\*)\$\{", r"\1\1\\${", text))


@contextmanager
def translated_errors(overrides: Sequence[str]) -> Iterator[None]:
    """Turn Hydra's and OmegaConf's errors about these overrides into `InputError`."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(_explain(error, overrides)) from None


def _explain(error: Exception, overrides: Sequence[str]) -> str:
    cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else error
    text = str(error).strip()
    if sweep := re.match(r"(?:Ambiguous value for argument|Sweep parameters) '(.*)'", text):
        return f"{sweep[1].lstrip('+')} has several values. Add -m to sweep, or write a list as [a,b]."
    if absent := re.match(r"Could not delete from config\. '(.*)' does not exist", text):
        return f"Cannot apply ~{absent[1]}: the config has no such key, or it is null. Leave it out."
    if isinstance(error, MissingConfigException) and error.options:
        choice = str(error.missing_cfg_file).rpartition("/")[2]
        near = did_you_mean(choice, error.options)
        return f"{text.splitlines()[0]}.{near} The options are: {', '.join(error.options)}."
    if isinstance(cause, MissingMandatoryValue):
        return f"{cause.full_key} is not set. Give it with {cause.full_key}=VALUE."
    if isinstance(cause, OmegaConfBaseException):
        key = str(cause.full_key or "")
        where = next((o for o in overrides if key_of(o) == key), key or "the config")
        return f"Cannot compose {where}: {str(cause).splitlines()[0]}"
    inner = error.__context__
    detail = f": {str(inner).splitlines()[0]}" if isinstance(inner, OmegaConfBaseException) else ""
    return " ".join(text.partition("\n\n")[0].split()) + detail
