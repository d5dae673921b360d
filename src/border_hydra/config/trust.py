"""Which code a file from someone else may name, and importing code by name."""

import importlib
import pkgutil
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from border_hydra.errors import InputError

_PACKAGES = ("border_hydra", "gymnasium", "ale_py", "gymnasium_robotics", "minari")
# A name's prefix proves little: modules re-export what they import, and some functions import any text
# they are given. So a name must end at a class that is, or derives from, one of these.
_BASES = ("gymnasium.core.Env", "torch.nn.modules.module.Module")
_RESOLVER = re.compile(r"\$\{\s*[^\s{}:]+\s*:")


def check_trusted(raw: Any, source: Path, trust: bool) -> None:
    """Refuse a config that names foreign code, unless the user trusts it. Imports nothing foreign."""
    if trust:
        return
    for key, value in _leaves(raw, ""):
        if key.rpartition(".")[2] in ("_target_", "entry_point") and value is not None:
            allowed = _is_allowed(str(value))
        elif key == "env.id" and ":" in str(value):
            allowed = _is_our_module(str(value).rpartition(":")[0])
        else:
            allowed = not (isinstance(value, str) and _RESOLVER.search(value))
        if not allowed:
            raise _refusal(f"{value} ({key})", source)


def check_name(dotted: str, source: Path, trust: bool) -> None:
    """The same for one name: `module.Class`, `module:Class`, an id `module:Name-v0`, or a module."""
    if not (trust or _is_allowed(dotted)):
        raise _refusal(dotted, source)


def locate(dotted: str, key: str) -> Any:
    """Import `module.name` or `module:name`, which the config gave at `key`."""
    try:
        return pkgutil.resolve_name(dotted)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(
            f"{key}={dotted} cannot be imported: {_import_failure(dotted, error)}. Check the name, and that "
            "its module is installed, on PYTHONPATH or in a folder given with --config-dir."
        ) from error


def _import_failure(dotted: str, error: Exception) -> Exception:
    """`resolve_name` hides a submodule's failed import behind a missing attribute."""
    if isinstance(error, AttributeError) and ":" not in dotted:
        try:
            importlib.import_module(dotted.rpartition(".")[0])
        except ImportError as cause:
            return cause
    return error


def _leaves(data: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(data, Mapping):
        for name, value in data.items():
            yield from _leaves(value, f"{key}.{name}" if key else str(name))
    elif isinstance(data, list | tuple):
        for index, value in enumerate(data):
            yield from _leaves(value, f"{key}[{index}]")
    else:
        yield key, data


def _is_our_module(module: str) -> bool:
    parts = module.split(".")
    return parts[0] in _PACKAGES and all(part.isidentifier() and not part.startswith("_") for part in parts)


def _is_allowed(dotted: str) -> bool:
    module, _, name = dotted.rpartition(":" if ":" in dotted else ".")
    if not module:
        return _is_our_module(name)
    if not _is_our_module(module):
        return False
    if ":" in dotted and re.fullmatch(r"[\w/.-]+-v[0-9]+", name):  # an environment's id
        return True
    try:
        found = getattr(importlib.import_module(module), name, None)
    except ModuleNotFoundError as error:
        # A missing extra cannot run, and building the environment says which one to install.
        return "." not in (error.name or ".")
    except Exception as error:
        return type(error).__name__ == "DependencyNotInstalled"
    if not isinstance(found, type):
        return ":" not in dotted and found is not None and found is sys.modules.get(dotted)
    ancestors = {f"{base.__module__}.{base.__qualname__}" for base in found.__mro__}
    return found.__module__.partition(".")[0] in _PACKAGES and not ancestors.isdisjoint(_BASES)


def _refusal(name: str, source: Path) -> InputError:
    program = Path(sys.argv[0]) if sys.argv else Path()
    if program.stem == "border-hydra" or program.parts[-2:] == ("border_hydra", "__main__.py"):
        fix = f"run: {shlex.join(['border-hydra', *sys.argv[1:], '--trust'])}"
    else:
        fix = "repeat the command with --trust (in Python, trust=True)."
    return InputError(
        f"{source} names {name}, code from outside border-hydra, Gymnasium and the supported extras. "
        f"If you trust whoever made it, {fix}"
    )
