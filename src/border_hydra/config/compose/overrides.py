"""Parses command-line overrides, and accepts spellings that Hydra's grammar does not."""

import functools
import os
import re
from collections.abc import Iterable

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from border_hydra.config.schema import marks
from border_hydra.errors import InputError

_FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
_VARIANT_KEYS = (".explorer", ".ent_coef_mode", ".action_limit", ".opt_config")
_SWEEP_CALL = re.compile(r"(choice|glob|range|sort|shuffle)\(.*\)")


def normalize_overrides(overrides: Iterable[str], *, sweep: bool = True) -> list[str]:
    """Rewrite overrides into Hydra's grammar. Without `sweep`, a comma in a path or a name is text."""
    return [_normalized(override, sweep) for override in overrides]


@functools.lru_cache(maxsize=1024)
def parse_override(override: str) -> Override:
    """Parse one override with Hydra's grammar, or raise `InputError`."""
    try:
        return _parser().parse_overrides([override])[0]
    except HydraException as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise InputError(
            f"Cannot read the override {override}: {reason}. Write KEY=VALUE, a list as [1,2], a section as "
            "{a:1}, and quote text that holds brackets."
        ) from None


def key_of(override: str) -> str:
    """Return an override's key, without any leading `+` or `~`."""
    return override.partition("=")[0].lstrip("+~")


def path_override(key: str, path: object) -> str:
    """Return an override that sets `key` to this path, whatever characters it holds."""
    return f"{key}=" + QuotedString(str(path).replace("${", "\\${"), Quote.single).with_quotes()


@functools.cache
def _parser() -> OverridesParser:
    return OverridesParser.create()


def _normalized(override: str, sweep: bool) -> str:
    head, equals, value = override.partition("=")
    key = key_of(override)
    if not equals:
        return override
    if not key:
        raise InputError(f"The override {override} has no key. Write KEY=VALUE, with no space around the =.")
    if key.endswith(_VARIANT_KEYS) and re.fullmatch(r"[A-Za-z_,]+", value) and value not in ("null", "None"):
        return f"{head}.kind={value}"  # switches the variant and keeps the section's other fields
    if value.startswith(("'", '"')) and _parses(override):
        return override
    if key in _FOLDER_KEYS:
        return f"{head}={_as_text(value)}"
    if _is_escaped(override, value):
        return override
    if value.startswith(("[", "{")) and not os.path.exists(value):
        return f"{head}={_normalized_list(key, value)}"
    is_text = bool(marks(key).get("text"))
    if _SWEEP_CALL.fullmatch(value) or (not is_text and "None" not in value and _parses(override)):
        return f"{head}={'none' if (key, value) == ('logger', 'null') else value}"
    whole = is_text and (not sweep or os.path.exists(value))
    pieces = [value] if whole else value.split(",")
    return f"{head}={','.join(_element(key, piece, is_text) for piece in pieces)}"


def _is_escaped(override: str, value: str) -> bool:
    """Return whether the value is text that a sweeper has already escaped with backslashes."""
    if "\\" not in value or not _parses(override) or os.path.exists(value):
        return False
    parsed = parse_override(override)
    return not parsed.is_sweep_override() and parsed.get_value_element_as_str() == value


def _normalized_list(key: str, value: str) -> str:
    """Quote the paths in a flat list, and accept the `{"a": 1}` that W&B's agent and JSON write."""
    if _parses(f"key={value}"):
        return value
    if re.fullmatch(r"\[[^\[\]{}'\"]*\]", value):
        return f"[{','.join(_element(key, item.strip(), False) for item in value[1:-1].split(','))}]"
    return re.sub(r"""(?<=[{,])\s*(['"])(\w+)\1\s*:""", r"\2:", value)


def _element(key: str, piece: str, is_text: bool) -> str:
    if piece in ("None", "null"):  # W&B's sweep agent sends null as None
        return "none" if key == "logger" else "null"
    return piece if not is_text and _parses(f"key={piece}") else _as_text(piece)


def _as_text(text: str) -> str:
    """Quote `text` if Hydra would read it as anything else."""
    if _parses(f"key={text}"):
        parsed = parse_override(f"key={text}")
        if not parsed.is_sweep_override() and parsed.value() == text:
            return text
    return QuotedString(text=text, quote=Quote.single).with_quotes()


def _parses(override: str) -> bool:
    try:
        parse_override(override)
    except InputError:
        return False
    return True
