"""Saves the checkpoints of a pack's members, deletes old ones, and chooses the one to resume from."""

import re
from collections.abc import Sequence
from pathlib import Path

from border_hydra.console import log
from border_hydra.errors import InputError
from border_hydra.runs.migrate import stamped
from border_hydra.runs.state_file import DamagedFileError, State, read_state, write_state

Position = tuple[int, int]  # updates, env steps

_NAME = re.compile(r"update-(\d+)_env-(\d+)\.safetensors")


def _file(run_dir: Path, position: Position) -> Path:
    return run_dir / "checkpoints" / "update-{:09d}_env-{:09d}.safetensors".format(*position)


def positions(run_dir: Path) -> list[Position]:
    """Return the positions of the run's checkpoints, oldest first."""
    matches = (_NAME.fullmatch(file.name) for file in (run_dir / "checkpoints").glob("*"))
    return sorted((int(match[1]), int(match[2])) for match in matches if match)


def save(run_dirs: Sequence[Path], states: dict[int, State], position: Position, keep: int) -> None:
    """Save the states of the members still training, keyed by index in the pack, and keep the last `keep`."""
    for index, state in states.items():
        (run_dirs[index] / "checkpoints").mkdir(exist_ok=True)
        write_state(_file(run_dirs[index], position), stamped(state | {"saved_with": list(states)}))
    # Only now is there a newer checkpoint that every member has.
    for index in states:
        for old in [p for p in positions(run_dirs[index]) if p <= position][:-keep]:
            _file(run_dirs[index], old).unlink()


def discard_after(run_dir: Path, position: Position | None) -> None:
    """Remove the checkpoints after `position`, which a resume could not use, and half-written files."""
    for newer in positions(run_dir):
        if position is None or newer > position:
            _file(run_dir, newer).unlink()
    for partial in (run_dir / "checkpoints").glob(".*.partial"):
        partial.unlink()


def load_newest(run_dirs: Sequence[Path]) -> tuple[Position | None, dict[int, State]]:
    """Load the newest checkpoint that is intact in every member that was training when it was saved.

    Return its position and the states by member, or `(None, {})` if none was saved.
    """
    held = [set(positions(run_dir)) for run_dir in run_dirs]
    damage = None
    for position in sorted(set().union(*held), reverse=True):
        holders = [index for index, own in enumerate(held) if position in own]
        try:
            states = {index: read_state(_file(run_dirs[index], position)) for index in holders}
        except DamagedFileError as error:
            damage = error
            log.warning(f"{error}. Trying the checkpoint before it.")
            continue
        if all(state["saved_with"] == list(states) for state in states.values()):
            return position, states
    if damage:
        raise InputError(
            f"{damage}, and no earlier checkpoint is whole. Restore one, or use `border-hydra rerun`."
        )
    return None, {}
