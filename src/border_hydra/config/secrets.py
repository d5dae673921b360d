"""Keeps values from `${oc.env:NAME}`, which may be secrets, out of everything that is saved or printed.

A run's config keeps such a value as its reference, so nothing that is saved, sent or printed can hold it.
`reveal` resolves it where it is used. `variables` in the config lists the environment variables that a run
depends on and does not store, each with a fingerprint that tells whether it has changed.
"""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

from omegaconf import OmegaConf

from border_hydra.errors import InputError

REFERENCE = re.compile(r"\$\{oc\.env:([\w.-]+)\}")
ANY_VALUE = "set"  # the fingerprint of a credential, which may be rotated
_DECODED = re.compile(rf"\$\{{oc\.decode:{REFERENCE.pattern}\}}")
_CREDENTIAL = re.compile(
    r"(?i)token|secret|pass|credential|auth|licen[cs]e|key|(?<![a-z])(pin|pwd?|otp)(?![a-z])"
)
_NUMBER = r"[-+]?(\d{1,7}(\.\d*)?|\.\d+)(e[-+]?\d{1,3})?"
_PLAIN = re.compile(rf"(?i)\s*(true|false|null|\[?\s*{_NUMBER}(\s*,\s*{_NUMBER})*\s*\]?)?\s*")
_CONCEALED = re.compile(r"\x00oc\.env:([\w.-]+)\x00")  # unlike a reference, which a state may hold as text
_SHORTEST = 4  # characters; a shorter value turns up in any text

_revealed: dict[str, str] = {}  # the names of the variables, by value


class Reference(str):
    """A string whose `${oc.env:NAME}` is to be resolved. In an ordinary string, that is literal text."""


def reference(name: str) -> str:
    """Return the interpolation that reads this environment variable."""
    return "${oc.env:" + name + "}"


def is_plain(name: str, key: str) -> bool:
    """Return whether the variable, used at a dotted key, is plainly no secret: a path, switch or number."""
    value = os.environ[name]
    if os.path.isabs(value) and os.path.exists(value):
        return True
    return not _CREDENTIAL.search(f"{name} {key.rpartition('.')[2]}") and bool(_PLAIN.fullmatch(value))


def mark_references(data: Any, variables: Collection[str]) -> Any:
    """Return a copy in which each string that refers only to these variables is a `Reference`."""

    def mark(text: str) -> str:
        names = REFERENCE.findall(text)
        return Reference(text) if names and all(name in variables for name in names) else text

    return map_strings(data, mark) if variables else data


def unmark_references(data: Any) -> Any:
    """Return a copy with each `Reference` as an ordinary string."""
    return map_strings(data, str)


def referenced(data: Any) -> list[str]:
    """List the variables that the `Reference`s in plain data refer to."""
    names: list[str] = []
    map_strings(data, lambda text: names.extend(REFERENCE.findall(text) if type(text) is Reference else ()))
    return sorted(set(names))


def reveal(data: Any) -> Any:
    """Return a copy with each `Reference` resolved from the environment."""

    def resolve(text: str) -> Any:
        if type(text) is not Reference:
            return text
        value = REFERENCE.sub(lambda match: _value(match[1]), text)
        return OmegaConf.to_object(OmegaConf.create([text]))[0] if _DECODED.fullmatch(text) else value  # type: ignore[index]

    return map_strings(data, resolve)


def redact(text: str) -> str:
    """Replace each value that `reveal` has handed out with the name of its variable."""
    for value in sorted(_revealed, key=len, reverse=True):
        text = text.replace(value, f"<the value of {_revealed[value]}>")
    return text


def conceal(state: Any, variables: Collection[str]) -> Any:
    """Return a state of the user's code, with a mark wherever its text holds one of the variables' values."""
    names = {os.environ[name]: name for name in variables if len(os.environ.get(name, "")) >= _SHORTEST}
    if not names:
        return state
    values = re.compile("|".join(map(_pattern, sorted(names, key=len, reverse=True))))
    return map_strings(state, partial(values.sub, lambda match: f"\0oc.env:{names[match[0]]}\0"), keys=True)


def unconceal(state: Any, variables: Collection[str]) -> Any:
    """Undo `conceal` with the present values. A stored state can have no variable but these read."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in variables:
            raise InputError(
                f"The checkpoint needs the environment variable {match[1]}, which the config no longer "
                f"reads. Keep {reference(match[1])} in it, and export the value to use."
            )
        return _value(match[1])

    return map_strings(state, lambda text: _CONCEALED.sub(value, text) if "\0" in text else text, keys=True)


def fingerprint(name: str, digest: str | None = None) -> str:
    """Return enough of a variable's SHA-256 digest to detect a change, but not to recover its value."""
    if _CREDENTIAL.search(name):
        return ANY_VALUE
    return (digest or hashlib.sha256(os.fsencode(os.environ[name])).hexdigest())[:4]


def with_variables(raw: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Return the config with the current fingerprints of these variables added under `variables`."""
    now = {name: fingerprint(name) for name in names if name in os.environ}
    return raw | {"variables": (raw.get("variables") or {}) | now} if now else raw


def check_variables(variables: Mapping[str, Any]) -> None:
    """Raise `InputError` if a variable that the run depends on is unset or has changed."""
    for name, expected in variables.items():
        if expected is not None and (
            name not in os.environ or expected not in (ANY_VALUE, fingerprint(name))
        ):
            raise InputError(
                f"This run depends on the environment variable {name}, which is now "
                f"{'different' if name in os.environ else 'unset'}. Export it as it was. If the run can do "
                f"without that value, add variables.{name}=null"
            )


def map_strings(data: Any, change: Callable[[str], Any], keys: bool = False) -> Any:
    """Return a copy of plain data with `change` applied to every string value, and if asked to every key."""
    if isinstance(data, dict):
        return {
            map_strings(name, change) if keys else name: map_strings(value, change, keys)
            for name, value in data.items()
        }
    if isinstance(data, list | tuple):
        items = (map_strings(value, change, keys) for value in data)
        return list(items) if isinstance(data, list) else tuple(items)
    return change(data) if isinstance(data, str) else data


def _value(name: str) -> str:
    if name not in os.environ:
        raise InputError(f"The config takes a value from the environment variable {name}. Export it.")
    if len(value := os.environ[name]) >= _SHORTEST:
        _revealed[value] = name
    return value


def _pattern(value: str) -> str:
    """Match the value, but a short word or number not inside a longer one, which a new value would change."""
    is_short = len(value) < 8 and value.isalnum()
    return rf"(?<!\w)(?<!\d\.){value}(?!\w|\.\d)" if is_short else re.escape(value)
