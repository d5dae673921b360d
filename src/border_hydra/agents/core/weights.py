"""An agent's weights as a folder of safetensors files, with Border's file and tensor names."""

from collections.abc import Callable
from pathlib import Path

from torch import Tensor

from border_hydra.agents.core.base import Agent, Tensors
from border_hydra.networks.files import load_tensors, named_weights, read_tensors, save_tensors

REST = "other.pt"  # what `weight_files` leaves out, such as a network that a subclass added
STATISTICS = "statistics.pt"
SCALARS = "scalars.pt"  # those that a hook has changed


def file_names(agent: Agent) -> set[str]:
    """Of all that a save of this agent can write."""
    return {*agent.weight_files(), REST, STATISTICS, SCALARS}


def save_weights(agent: Agent, folder: Path, scalars: Tensors | None = None) -> None:
    for name, tensors in (_files(agent) | ({SCALARS: scalars} if scalars else {})).items():
        save_tensors(folder / name, tensors)


def load_weights(agent: Agent, folder: Path, read: Callable[[Path], Tensors] = read_tensors) -> None:
    """Load our files or Border's, in place. If any does not fit, the agent is left as it was."""
    files = {folder / name: views for name, views in _files(agent).items()}
    load_tensors({path: views for path, views in files.items() if path.name != REST or path.exists()}, read)


def _files(agent: Agent) -> dict[str, Tensors]:
    files = {
        file: {name: view for name, view in views.items() if not name.startswith("scaling.")}
        for file, views in agent.weight_files().items()
    }
    if statistics := named_weights(agent.scaling):
        files[STATISTICS] = statistics
    starts = [view.data_ptr() for views in files.values() for view in views.values()]

    def listed(tensor: Tensor) -> bool:
        return any(0 <= start - tensor.data_ptr() < tensor.nbytes for start in starts)

    rest = {n: t for n, t in named_weights(agent).items() if not (listed(t) or n in agent.unsaved)}
    return {REST: rest, **files} if rest else files
