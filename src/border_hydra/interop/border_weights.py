"""Where a Border folder keeps its weights, and how their meaning differs from ours."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from border_hydra.errors import InputError

MLP2_NOTE = (
    "Border exponentiates Mlp2's log std twice and border-hydra once. The std head is copied as it is: "
    "the deterministic policy is the same, but its exploration noise differs."
)


def find_weights(folder: Path, choice: str | None) -> dict[str, Path]:
    """The folders that become `best` and `last`; empty if there are no weights."""
    if choice == "none":
        return {}
    if choice is not None:
        if not _holds_weights(folder / choice):
            raise InputError(
                f"--weights {choice}: {folder / choice} holds no .pt files. Name a folder that does."
            )
        best = last = folder / choice
    else:
        numbered = [path for path in folder.iterdir() if path.name.isdecimal()]
        by_age = [
            *sorted(numbered, key=lambda path: -int(path.name)),
            folder / "last",
            folder,
            folder / "best",
        ]
        saved = [path for path in by_age if _holds_weights(path)]
        if not saved:
            return {}
        best, last = folder / "best" if folder / "best" in saved else saved[0], saved[0]
    for source in (best, last):
        if not any(source.glob("*.pt")):
            raise InputError(
                f"{min(source.glob('*.pt.tch'))} is from Border's tch back end, whose weights cannot be read "
                "here. Add --weights none to import the config alone."
            )
    return {"best": best, "last": last}


def actor_kind(weights: Path) -> str | None:
    """Mlp2 or Mlp3, which only the tensors' names tell. None for a file that loading will refuse."""
    try:
        with safe_open(weights / "actor.pt", "numpy") as file:
            return "mlp3" if "actor.head2" in file.keys() else "mlp2"  # noqa: SIM118 (not a dict)
    except (OSError, SafetensorError):
        return None


def _holds_weights(folder: Path) -> bool:
    return folder.is_dir() and any(path.name.endswith((".pt", ".pt.tch")) for path in folder.iterdir())
