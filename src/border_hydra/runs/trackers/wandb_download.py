"""Finds a model on W&B's server, and checks it before any of its files is downloaded."""

from collections.abc import Iterator
from contextlib import contextmanager

import wandb

from border_hydra.errors import InputError, machine_cause
from border_hydra.runs.trackers.backend import first_line
from border_hydra.runs.trackers.wandb_start import brief_session, logged_in


@contextmanager
def find_model(name: str, address: str) -> Iterator[wandb.Artifact]:
    """Yield the artifact that W&B calls `name`. A failure to find or download it is an `InputError`."""
    with brief_session():
        try:
            if not logged_in(wandb.setup().settings):  # `wandb.Api` would prompt
                raise InputError(f"{address} needs a W&B login. Run `wandb login`, or set WANDB_API_KEY.")
            artifact = wandb.Api().artifact(name)
            _check_contents(artifact, address)
            yield artifact
        except InputError:
            raise
        except Exception as error:
            if isinstance(error, OSError) and machine_cause(error):
                raise
            raise InputError(
                f"{address} could not be fetched from W&B: {first_line(error)}. Check the address, and that "
                "your account can read its project. An offline run's model is there after `wandb sync`."
            ) from error


def _check_contents(artifact: wandb.Artifact, address: str) -> None:
    entries = artifact.manifest.entries
    if missing := [name for name in ("config.yaml", "spaces.json") if name not in entries]:
        raise InputError(
            f"{address} is not a run's model: it has no {missing[0]}. Give one that logger.log_model=true "
            "stored."
        )
    # The client would follow a reference to any host or file, with this machine's credentials.
    if linked := [name for name, entry in entries.items() if entry.ref]:
        raise InputError(
            f"{address} does not hold {linked[0]}, but refers to a file elsewhere. If you trust whoever made "
            "it, download it with `wandb artifact get`, and give that folder."
        )
