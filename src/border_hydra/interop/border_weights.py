"""Finding the weight files in a Border folder. Nothing here imports torch."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from border_hydra.errors import InputError


def find_weights(folder: Path, choice: str | None) -> dict[str, Path]:
    """Return the folders to import as `best` and `last`, or {} if there are no weights."""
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
        numbered.sort(key=lambda path: -int(path.name))
        newest_first = [*numbered, folder / "last", folder, folder / "best"]
        saved = [path for path in newest_first if _holds_weights(path)]
        if not saved:
            return {}
        last = saved[0]
        best = folder / "best" if folder / "best" in saved else last
    for source in (best, last):
        if not any(source.glob("*.pt")):
            raise InputError(
                f"{min(source.glob('*.pt.tch'))} is from Border's tch back end, whose weights cannot be read "
                "here. Add --weights none to import the config alone."
            )
    return {"best": best, "last": last}


def actor_kind(weights: Path) -> str | None:
    """Tell Mlp2 from Mlp3 by the tensors' names. Return None for a bad file, which loading will refuse."""
    try:
        with safe_open(weights / "actor.pt", "numpy") as file:
            return "mlp3" if "actor.head2" in file.keys() else "mlp2"  # noqa: SIM118 (not a dict)
    except (OSError, SafetensorError):
        return None


def _holds_weights(folder: Path) -> bool:
    return folder.is_dir() and any(path.name.endswith((".pt", ".pt.tch")) for path in folder.iterdir())
