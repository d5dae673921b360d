"""Resolves a composed config's interpolations, except for environment variables that may hold secrets."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from omegaconf.resolvers import oc

from border_hydra.config.schema import all_keys
from border_hydra.config.secrets import Reference, is_plain, reference, reveal, with_variables
from border_hydra.errors import InputError

_MARK = "hidden_variable_{}_"


def resolve_interpolations(cfg: DictConfig) -> dict[str, Any]:
    """Return every section but `hydra` as plain data, with possible secrets left as `${oc.env:NAME}`."""
    resolver, names = _EnvResolver(), [name for name in cfg if name != "hydra"]
    with resolver.installed():
        raw = {str(name): _plain(cfg[name]) for name in names}
        if resolver.read:
            raw = {str(name): resolver.stored(cfg, name, str(name)) for name in names}
    return with_variables(raw, sorted(resolver.kept))


class _EnvResolver:
    """Replaces the `oc.env` resolver, to record which variables are read and to hide their values."""

    def __init__(self) -> None:
        self.read: list[str] = []
        self.kept: set[str] = set()  # the variables that are stored as references
        self._hidden: list[str] = []

    @contextmanager
    def installed(self) -> Iterator[None]:
        def env(name: str, *default: Any) -> str | None:
            if name in os.environ:
                self.read.append(name)
            return _MARK.format(self._hidden.index(name)) if name in self._hidden else oc.env(name, *default)

        OmegaConf.register_new_resolver("oc.env", env, replace=True)
        try:
            yield
        finally:
            OmegaConf.register_new_resolver("oc.env", oc.env, replace=True)

    def stored(self, section: Any, name: Any, key: str) -> Any:
        """Return what config.yaml should hold for `section[name]`, whose dotted key is `key`."""
        self.read = []
        value = section[name]
        hidden = [each for each in dict.fromkeys(self.read) if not is_plain(each, key)]
        if hidden and _is_setting(key) and _has_keys(_plain(value)):  # such as all of env.kwargs
            raise _computed(key, hidden[0])
        if hidden and not _is_setting(key):
            return self._as_reference(section, name, key, hidden)
        if isinstance(value, DictConfig):
            return {inner: self.stored(value, inner, f"{key}.{inner!s}") for inner in value}
        return [self.stored(value, i, key) for i in range(len(value))] if OmegaConf.is_list(value) else value

    def _as_reference(self, section: Any, name: Any, key: str, hidden: list[str]) -> str:
        """Resolve a value except for the `hidden` variables, and check that the result stands for it."""
        real, text = _plain(section[name]), ""
        self._hidden = hidden
        with suppress(OmegaConfBaseException):
            text = str(section[name])
        self._hidden = []
        for number, variable in enumerate(hidden):
            text = text.replace(_MARK.format(number), reference(variable))
        for candidate in (text, "${oc.decode:" + text + "}"):
            if reference(hidden[0]) in candidate and reveal(Reference(candidate)) == real:
                self.kept.update(hidden)
                return candidate
        raise _computed(key, hidden[0])


def _computed(key: str, variable: str) -> InputError:
    return InputError(
        f"{key} is computed from the environment variable {variable}, which may be a secret and so cannot be "
        f"saved. Give {reference(variable)} as it is to the one key that needs it; or, if it is no secret, "
        "its value."
    )


def _has_keys(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_has_keys, value)))


def _is_setting(key: str) -> bool:
    """Return whether the key is one of border-hydra's own, none of which takes a secret."""
    return key.endswith("._target_") or (key in all_keys() and key != "logger.tracking_uri")


def _plain(value: Any) -> Any:
    if OmegaConf.is_config(value):
        return OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
    return value
