"""Values from `${oc.env:NAME}` that may be secrets.

A run's config keeps such a value as its reference, so nothing that is saved, sent or printed can hold it.
`reveal` resolves it where it is used. `variables` in the config lists the environment variables that a run
depends on and does not store, each with a fingerprint that tells whether it has changed.
"""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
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
_SHORTEST = 4  # characters; a shorter value turns up in any text

_revealed: dict[str, str] = {}  # the names of the variables, by value


class Reference(str):
    """Text with references in it, as opposed to text that only looks so."""


def reference(name: str) -> str:
    return "${oc.env:" + name + "}"


def is_plain(name: str, key: str) -> bool:
    """Whether the variable, used at a dotted key, is plainly no secret: a path, a switch or a number."""
    value = os.environ[name]
    if os.path.isabs(value) and os.path.exists(value):
        return True
    return not _CREDENTIAL.search(f"{name} {key.rpartition('.')[2]}") and bool(_PLAIN.fullmatch(value))


def marked(data: Any, variables: Collection[str]) -> Any:
    """Plain data in which each text that refers to these variables is a `Reference`."""

    def mark(text: str) -> str:
        names = REFERENCE.findall(text)
        return Reference(text) if names and all(name in variables for name in names) else text

    return map_strings(data, mark) if variables else data


def unmarked(data: Any) -> Any:
    return map_strings(data, str)


def referenced(data: Any) -> list[str]:
    """The variables that the `Reference`s in plain data refer to."""
    names: list[str] = []
    map_strings(data, lambda text: names.extend(REFERENCE.findall(text) if type(text) is Reference else ()))
    return sorted(set(names))


def reveal(data: Any) -> Any:
    """Plain data with each `Reference` resolved."""

    def resolve(text: str) -> Any:
        if type(text) is not Reference:
            return text
        value = REFERENCE.sub(lambda match: _value(match[1]), text)
        return OmegaConf.to_object(OmegaConf.create([text]))[0] if _DECODED.fullmatch(text) else value  # type: ignore[index]

    return map_strings(data, resolve)


def redact(text: str) -> str:
    """The text with its variable's name in place of each value that has been revealed."""
    for value in sorted(_revealed, key=len, reverse=True):
        text = text.replace(value, f"<the value of {_revealed[value]}>")
    return text


def fingerprint(name: str, digest: str | None = None) -> str:
    """Enough of the value's SHA-256 digest to tell a change by, and too little to recover the value from."""
    if _CREDENTIAL.search(name):
        return ANY_VALUE
    return (digest or hashlib.sha256(os.fsencode(os.environ[name])).hexdigest())[:4]


def with_variables(raw: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The config, recording that it depends on these variables as they are now."""
    now = {name: fingerprint(name) for name in names if name in os.environ}
    return raw | {"variables": (raw.get("variables") or {}) | now} if now else raw


def check_variables(variables: Mapping[str, Any]) -> None:
    for name, expected in variables.items():
        if expected is not None and (
            name not in os.environ or expected not in (ANY_VALUE, fingerprint(name))
        ):
            raise InputError(
                f"This run depends on the environment variable {name}, which is now "
                f"{'different' if name in os.environ else 'unset'}. Export it as it was. If the run can do "
                f"without that value, add variables.{name}=null"
            )


def map_strings(data: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(data, dict):
        return {name: map_strings(value, change) for name, value in data.items()}
    if type(data) in (list, tuple):
        return type(data)(map_strings(value, change) for value in data)
    return change(data) if isinstance(data, str) else data


def _value(name: str) -> str:
    if name not in os.environ:
        raise InputError(f"The config takes a value from the environment variable {name}. Export it.")
    if len(value := os.environ[name]) >= _SHORTEST:
        _revealed[value] = name
    return value
