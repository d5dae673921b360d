"""Saves and loads an agent's weights as safetensors files, with Border's file and tensor names."""

from collections.abc import Callable
from pathlib import Path

from torch import Tensor, nn

from border_hydra.agents.core.base import Agent, Tensors
from border_hydra.networks.files import load_tensors, named_weights, read_tensors, save_tensors

OTHER = "other.pt"  # what `weight_files` leaves out, such as a network that a subclass added
STATISTICS = "statistics.pt"
SCALARS = "scalars.pt"  # the hyperparameters that a hook has changed


def file_names(agent: Agent) -> set[str]:
    """Return the name of every file that `save_weights` can write for this agent."""
    return {*agent.weight_files(), OTHER, STATISTICS, SCALARS}


def save_weights(agent: Agent, folder: Path, scalars: Tensors | None = None) -> None:
    """Write the agent's weights into `folder`, with any `scalars` that a hook has changed."""
    files = _files(agent)
    if scalars:
        files[SCALARS] = scalars
    for name, tensors in files.items():
        save_tensors(folder / name, tensors)


def load_weights(agent: Agent, folder: Path, read: Callable[[Path], Tensors] = read_tensors) -> None:
    """Load our files or Border's, in place. If any does not fit, the agent is left as it was."""
    files = {folder / name: views for name, views in _files(agent).items()}
    if not (folder / OTHER).exists():  # a subclass can start from the weights of the agent that it extends
        files.pop(folder / OTHER, None)
    load_tensors(files, read)


def parameter_statistics(net: nn.Module) -> dict[str, float]:
    """Return the mean and standard deviation of each parameter, for `record_verbose_level` 2."""
    figures = {}
    for name, parameter in net.named_parameters():
        figures[f"{name}_mean"] = parameter.detach().mean().item()
        figures[f"{name}_std"] = parameter.detach().std(correction=0).item()
    return figures


def _files(agent: Agent) -> dict[str, Tensors]:
    """Return `agent.weight_files()`, plus a file for the scaling and one for any unlisted weights."""
    files = {
        file: {name: view for name, view in views.items() if not name.startswith("scaling.")}
        for file, views in agent.weight_files().items()
    }
    if statistics := named_weights(agent.scaling):
        files[STATISTICS] = statistics
    starts = [view.data_ptr() for views in files.values() for view in views.values()]

    def listed(tensor: Tensor) -> bool:  # by address, as a file may hold slices of it under other names
        return any(0 <= start - tensor.data_ptr() < tensor.nbytes for start in starts)

    rest = {n: t for n, t in named_weights(agent).items() if not (listed(t) or n in agent.unsaved)}
    return {OTHER: rest, **files} if rest else files
