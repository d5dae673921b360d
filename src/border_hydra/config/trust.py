"""Decides what a file from someone else may name, and imports code by name.

Anything that is not on the lists here needs `--trust`.
"""

import importlib
import os
import pkgutil
import re
import shlex
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from border_hydra.errors import InputError

# The sections of a config that each of these is built from.
POLICY = ("agent", "network", "actor", "critic")
ENVIRONMENT = ("env",)

_PACKAGES = ("border_hydra", "gymnasium", "ale_py", "gymnasium_robotics", "minari")
# A name's prefix proves little: modules re-export what they import, and some functions import any text
# they are given. So a name must end at a class that derives from one of these, or is one of the wrappers.
_BASES = ("gymnasium.core.Env", "torch.nn.modules.module.Module")
# They write no file, open no window and call nothing that they are given by name.
_WRAPPERS = re.compile(
    r"(Delay|Dtype|Discretize|Filter|Flatten|FrameStack|Grayscale|MaxAndSkip|Normalize|AddRender|Resize|Reshape"
    r"|Rescale|TimeAware)Observation|(Clip|Discretize|Rescale|Sticky|Repeat)Action|(Clip|Normalize)Reward"
    r"|AtariPreprocessing|TimeLimit|Autoreset|PassiveEnvChecker|OrderEnforcing|RecordEpisodeStatistics"
    r"|AddWhiteNoise|ObstructView|RenderCollection|KeepEntries"
)
# These are known by name alone, since importing them takes seconds. None of them writes a file.
_OPTIMIZER = re.compile(r"torch\.optim[.:][A-Z]\w*|torch\.optim\.([a-z]+)[.:](?=[A-Z])(?i:\1)")
_CALLBACK = re.compile(
    r"pytorch_lightning\.callbacks"
    r"(\.(early_stopping|lr_monitor|timer|(rich_)?model_summary|progress(\.(tqdm|rich)_progress)?))?[.:]"
    r"(EarlyStopping|LearningRateMonitor|Timer|(Rich)?ModelSummary|(TQDM|Rich)ProgressBar)"
)
_TRAINER_FLAG = re.compile(
    r"lightning\.((max|min)_(time|steps|epochs)(\.\w+)?|enable_\w+|fast_dev_run|log_every_n_steps|deterministic"
    r"|benchmark|barebones|detect_anomaly|accelerator|devices|num_nodes|precision|strategy)"
)
# As an environment's or a wrapper's argument, it is neither a path, an address nor a name to import.
_WORDS = re.compile(r"[\w -]*|[\w-]+\.xml")
_FOREIGN = "code from outside border-hydra, Gymnasium and the supported extras"
_RESOLVER = re.compile(r"\$\{\s*[^\s{}:]+\s*:")


def check_trusted(raw: Any, source: Path, trust: bool) -> None:
    """Refuse a config that names foreign code, unless the user trusts it. Imports nothing foreign."""
    if trust:
        return
    for key, value in _leaves(raw, ""):
        if problem := _needs_trust(key, value):
            raise trust_error(f"names {problem}", source)


def _needs_trust(key: str, value: Any) -> str | None:
    """Describe why this value needs trust, or return None if it does not."""
    if value is None or value is False:
        return None
    if key.rpartition(".")[2] in ("_target_", "entry_point"):
        return None if _is_allowed_target(str(value)) else f"{value} ({key}), {_FOREIGN}"
    if isinstance(value, str) and _RESOLVER.search(value):
        return f"{value} ({key}), which reads from your environment or runs a resolver"
    in_env = re.sub(r"^evaluation\.variants\.[^.]*\.", "env.", key)
    if in_env == "env.id" and ":" in str(value):
        return None if _is_our_module(str(value).rpartition(":")[0]) else f"{value} ({key}), {_FOREIGN}"
    if key.startswith("lightning.") and not _TRAINER_FLAG.fullmatch(key):
        return f"{key}={value}, which can write files"
    is_argument = in_env.startswith(("env.kwargs", "env.wrappers", "env.train_wrappers"))
    if key == "logger.tracking_uri" or (
        is_argument and isinstance(value, str) and not _WORDS.fullmatch(value)
    ):
        return f"{key}={value}, which can lead to any file, host or code"
    return None


def check_links(folder: Path, trust: bool) -> None:
    """Refuse to write in a folder with a link that leads out of it. W&B links its own logs."""
    root = folder.resolve()
    for above, folders, files in () if trust else os.walk(root):
        for path in (Path(above, name) for name in (*folders, *files)):
            if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(root):
                raise trust_error(f"is a link to {os.readlink(path)}, outside its folder", path)
        if Path(above).name == "wandb":
            folders.clear()


def needs_trust(raw: Any) -> bool:
    """Return whether `check_trusted` would refuse this config without trust."""
    return any(_needs_trust(key, value) for key, value in _leaves(raw, ""))


def names_other_code(raw: Any, known: Any) -> bool:
    """Return whether `raw` needs trust for a value that `known` does not have at the same key."""
    theirs = dict(_leaves(known, ""))
    return needs_trust({key: value for key, value in _leaves(raw, "") if theirs.get(key) != value})


def restrict_untrusted(raw: dict[str, Any], sections: Collection[str], source: Path) -> dict[str, Any]:
    """Make an untrusted config safe for a command that builds only these sections, and no optimizer.

    Foreign code in them is refused. A foreign `_target_` elsewhere is renamed, so that nothing can import it.
    """
    check_trusted(_without_optimizers({name: raw.get(name) for name in sections}), source, False)
    return dict(_disable_foreign_targets(raw))


def check_name(dotted: str, source: Path, trust: bool) -> None:
    """Refuse an untrusted `module.Class`, `module:Class`, `module:Name-v0` or module that is foreign code."""
    if not (trust or _is_allowed(dotted)):
        raise trust_error(f"names {dotted}, {_FOREIGN}", source)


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
    """Return the real cause, which `resolve_name` hides in an AttributeError if a submodule fails."""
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


def _without_optimizers(data: Any) -> Any:
    if not isinstance(data, Mapping):
        return data
    return {name: _without_optimizers(value) for name, value in data.items() if name != "opt_config"}


def _disable_foreign_targets(data: Any, name: Any = None) -> Any:
    if isinstance(data, Mapping):
        return {key: _disable_foreign_targets(value, key) for key, value in data.items()}
    if isinstance(data, list):
        return [_disable_foreign_targets(value) for value in data]
    foreign = name == "_target_" and data is not None and not _is_allowed_target(str(data))
    return f"{data} (not trusted)" if foreign else data


def _is_allowed_target(name: str) -> bool:
    return bool(_OPTIMIZER.fullmatch(name) or _CALLBACK.fullmatch(name)) or _is_allowed(name)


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
    if "gymnasium.core.Wrapper" in ancestors and not _WRAPPERS.fullmatch(found.__name__):
        return False
    return found.__module__.partition(".")[0] in _PACKAGES and not ancestors.isdisjoint(_BASES)


def trust_error(what: str, source: Path) -> InputError:
    """Make the error that says what in `source` needs trust, and how to give it."""
    program = Path(sys.argv[0]) if sys.argv else Path()
    if program.stem == "border-hydra" or program.parts[-2:] == ("border_hydra", "__main__.py"):
        fix = f"run: {shlex.join(['border-hydra', *sys.argv[1:], '--trust'])}"
    else:
        fix = "repeat the command with --trust (in Python, trust=True)."
    return InputError(f"{source} {what}. If you trust whoever made it, {fix}")
