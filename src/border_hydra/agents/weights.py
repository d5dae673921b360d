"""An agent's weights as a folder of safetensors files, with Border's file and tensor names."""

from pathlib import Path

from border_hydra.agents.base import Agent
from border_hydra.networks.files import load_tensors, save_tensors


def save_weights(agent: Agent, folder: Path) -> None:
    for name, tensors in agent.weight_files().items():
        save_tensors(folder / name, tensors)


def load_weights(agent: Agent, folder: Path) -> None:
    """Load our files or Border's, in place. If any does not fit, the agent is left as it was."""
    load_tensors({folder / name: views for name, views in agent.weight_files().items()})
