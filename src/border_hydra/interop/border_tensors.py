"""Turning an agent's tensors into Border's, and Border's into an agent's."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from border_hydra.agents.bc import Bc
from border_hydra.agents.core.base import Agent, Tensors
from border_hydra.agents.core.weights import load_weights
from border_hydra.agents.parts import GaussianActing
from border_hydra.networks.action_units import ActionUnits
from border_hydra.networks.files import save_tensors


def load_border_weights(agent: Agent, folder: Path, columns: list[int] | None = None) -> None:
    """Load Border's weight files. `columns` gives each input's column in their first layers."""
    load_weights(agent, folder)
    for views in agent.weight_files().values():
        for name, reversed_frames in _with_frames_reversed(views).items():
            views[name].copy_(reversed_frames)
        for name, weight in views.items():
            if columns and name.endswith("mlp.ln0.weight"):
                weight[:, : len(columns)] = weight[:, columns]  # a critic's later columns take the action


def save_border_weights(agent: Agent, folder: Path) -> None:
    """Write Border's weight files. Border scales nothing, so scaling is folded into the outer layers."""
    files = {}
    for name, tensors in agent.weight_files().items():
        tensors = tensors | _with_frames_reversed(tensors) | _with_normalisation(name, tensors, agent)
        files[name] = _in_reward_units(name, _in_action_units(name, tensors, agent), reward_unit(agent))
    if "critic.tgt.pt" in files:  # Border loads this file into its online critics
        files["critic.tgt.pt"] |= files["critic.pt"]
    for name, tensors in files.items():
        save_tensors(folder / name, tensors)


def reward_unit(agent: Agent) -> float:
    """Return what a value of 1 from the networks is worth in the task's rewards."""
    return float(agent.scaling.value(torch.ones(()))) or 1.0


def _in_reward_units(file: str, tensors: Tensors, unit: float) -> Tensors:
    """Scale the value networks' last layers, and the entropy coefficient, to the task's reward units."""
    if file == "ent_coef.pt":
        return {name: log_alpha + math.log(unit) for name, log_alpha in tensors.items()}
    if not file.startswith(("qnet", "critic", "value")):
        return tensors
    layers = (re.fullmatch(r"(.*)(ln\d+|l2)\.bias", name) for name in tensors)
    last = {layer[1]: layer[1] + layer[2] for layer in layers if layer}  # of each network in the file
    names = [f"{layer}.{part}" for layer in last.values() for part in ("weight", "bias")]
    return tensors | {name: unit * tensors[name] for name in names}


def _with_frames_reversed(tensors: Tensors) -> Tensors:
    """Return the first convolutions with their frames reversed: Border stacks the newest first."""
    first_layers = (name for name in tensors if re.fullmatch(r"(.*\.)?c1\.weight", name))
    return {name: tensors[name].flip(1) for name in first_layers}


def _with_normalisation(file: str, tensors: Tensors, agent: Agent) -> Tensors:
    """Return first layers that take unscaled inputs: W·(x − μ)/σ + b = (W/σ)·x + b − (W/σ)·μ."""
    spaces = agent.spaces
    units = spaces.action_units if file.startswith("critic") else None
    if not agent.scaling.of_obs and units is None:
        return {}
    parts: list[Any] = [(np.zeros(spaces.obs_shape), np.ones(spaces.obs_shape)), *([units] if units else [])]
    if agent.scaling.of_obs:
        parts[0] = agent.scaling.obs_mean.numpy(), agent.scaling.obs_divisor().numpy()
    mean, std = (torch.tensor(np.concatenate(each), dtype=torch.float64) for each in zip(*parts, strict=True))
    folded = {}
    for name in tensors:
        if name.endswith("mlp.ln0.weight"):
            bias = name.removesuffix("weight") + "bias"
            weight = tensors[name].double()
            weight[:, : len(std)] /= std  # a critic's later columns take the action
            folded[name] = weight.float()
            # From the rounded weights, so that they and the bias cancel where the mean is large.
            folded[bias] = (tensors[bias] - folded[name][:, : len(std)].double() @ mean).float()
    return folded


def _output_units(agent: Agent) -> ActionUnits | None:
    """Return the units of the policy's last layer, or None if they are the task's or a tanh follows."""
    units = agent.units if isinstance(agent, Bc) and not agent.spaces.discrete else None
    if isinstance(agent, GaussianActing) and not agent.actor.limit.any_squashed:
        units = agent.actor.limit.units
    return None if units is None or units.identity else units


def _in_action_units(file: str, tensors: Tensors, agent: Agent) -> Tensors:
    """Make the policy's last layer give centre + scale·x, and shift its log std by log scale."""
    if file not in ("actor.pt", "policy_model.pt") or (units := _output_units(agent)) is None:
        return tensors
    layers = [name.removesuffix(".bias") for name in tensors if re.search(r"(ln\d+|mean|l2)\.bias$", name)]
    last = "actor.mean" if "actor.mean" in layers else layers[-1]
    stds = [name for name in tensors if name in ("actor.head2", "actor.std.bias")]
    folded = tensors | {name: tensors[name] + units.scale.log() for name in stds}
    folded[f"{last}.weight"] = units.scale[:, None] * tensors[f"{last}.weight"]
    folded[f"{last}.bias"] = units.to_environment(tensors[f"{last}.bias"])
    return folded
