"""Reads and writes weights as safetensors files, under Border's tensor names."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from border_hydra.errors import InputError

_HINT = "The network's config must be the one that the weights were trained with."


def named_weights(net: nn.Module, prefix: str = "") -> dict[str, Tensor]:
    """Return views of a network's parameters and persistent buffers, by name."""
    return {prefix + name: value for name, value in net.state_dict().items() if isinstance(value, Tensor)}


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    # safetensors takes neither strided views nor views that share memory.
    copies = {name: t.cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(safetensors.torch.save(copies))


def read_tensors(path: Path) -> dict[str, Tensor]:
    if not path.exists() and (tch := path.with_name(f"{path.name}.tch")).exists():
        raise InputError(f"{tch} is from Border's tch back end. Only the candle back end's .pt files load.")
    try:
        return safetensors.torch.load(path.read_bytes())
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing. Check that the folder holds this agent's weights.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except SafetensorError as error:
        raise InputError(f"{path} is not a whole safetensors file ({error}). Copy it again.") from error


def load_tensors(
    files: Mapping[Path, Mapping[str, Tensor]], read: Callable[[Path], dict[str, Tensor]] = read_tensors
) -> None:
    """Copy each file's tensors into its views. Nothing is copied unless every file fits."""
    stored = {path: _checked_against(path, read(path), views) for path, views in files.items()}
    with torch.no_grad():
        for path, views in files.items():
            for name, view in views.items():
                view.copy_(stored[path][name])


def _checked_against(path: Path, stored: dict[str, Tensor], views: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the stored tensors, after checking that they have the views' names and shapes and no NaN."""
    if any(name.startswith("critic_tgt0.") for name in views):
        # Border's target file has only the online critics, which become the targets. An export has both.
        targets = {name: t for name, t in stored.items() if name.startswith("critic_tgt")}
        stored = targets or {re.sub(r"^critic(?=\d)", "critic_tgt", name): t for name, t in stored.items()}
    for name, view in views.items():
        if name not in stored:
            raise InputError(f"{path} has no tensor {name}; it holds {', '.join(sorted(stored))}. {_HINT}")
        if stored[name].shape != view.shape:
            found, needed = tuple(stored[name].shape), tuple(view.shape)
            raise InputError(f"{path}: {name} has shape {found}, but the network needs {needed}. {_HINT}")
        if stored[name].isnan().any():
            raise InputError(f"{path}: {name} holds NaN. Use weights saved before the run diverged.")
    if extra := sorted(stored.keys() - views.keys()):
        raise InputError(f"{path} holds {', '.join(extra)}, which the network has no place for. {_HINT}")
    return stored
