"""Border's reinforcement-learning agents, configured by Hydra and run by Lightning."""

from typing import TYPE_CHECKING, Any

from border_hydra.errors import InputError

if TYPE_CHECKING:
    from border_hydra.api import build, estimate, load_policy, load_results, make_env, resume, train

__all__ = ["InputError", "build", "estimate", "load_policy", "load_results", "make_env", "resume", "train"]


def __getattr__(name: str) -> Any:
    # Imported on first use, which keeps the command line's `--help` quick.
    if name in __all__:
        from border_hydra import api

        return getattr(api, name)
    raise AttributeError(f"module 'border_hydra' has no attribute {name!r}")
