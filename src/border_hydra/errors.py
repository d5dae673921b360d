"""The errors that the command line turns into an exit status."""

import difflib
import errno
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """The user's input is wrong. The message names the key or file, the value found and the fix."""


class NonFiniteError(RuntimeError):
    """A NaN or an infinity turned up in a loss, an observation or a reward."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Suggest the nearest known word, as a sentence with a leading space, or "" if none is near."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[nearest[0]]}?" if nearest else ""


def machine_cause(error: BaseException) -> str | None:
    """Explain an error that comes from a full disk or too many open files. Return None for any other."""
    if not isinstance(error, OSError):
        return None
    where = f" ({error.filename})" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full{where}. What was saved is whole: free some space, then resume"
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return (
            "There are too many open files. Raise the limit with `ulimit -n`, or lower n_seeds or env.n_envs"
        )
    return None


def missing_extra(extra: str, purpose: str) -> InputError:
    """Make the error that tells the user to install one of the package's extras."""
    return InputError(
        f"{purpose} needs the '{extra}' extra. In your clone of border-hydra, run: pip install '.[{extra}]'"
    )


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or raise an `InputError` that names the extra to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(extra, purpose) from error
