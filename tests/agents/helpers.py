"""Small agents, random batches, and forward passes in NumPy from the weight files alone."""

from pathlib import Path

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from border_hydra.agents import Batch
from border_hydra.agents.core.build import build_agent
from border_hydra.config.resolve import resolve
from border_hydra.envs.spaces import Spaces

EXAMPLES = Path(__file__).parents[2] / "examples"
LOW, HIGH = np.float32([-2, 0]), np.float32([2, 5])
DISCRETE = Spaces(Box(-1, 1, (4,)), Discrete(3))
CONTINUOUS = Spaces(Box(-1, 1, (4,)), Box(LOW, HIGH))
PIXELS = Spaces(Box(0, 255, (2, 36, 36), np.uint8), Discrete(3))


def make_agent(agent, spaces, seed=0, **sections):
    raw = {"agent": agent, "env": {"id": "Toy-v0"}, "network": {"units": [8, 6]}, **sections}
    return build_agent(resolve(raw, training=False), spaces, seed)


def shaken(agent):
    """Move every weight, so that targets differ from online networks and no parameter is 0."""
    generator = torch.Generator().manual_seed(1)
    for parameter in agent.parameters():
        parameter.data += 0.2 * torch.randn(parameter.shape, generator=generator)
    return agent


def make_batch(spaces, size=16, seed=0):
    rng = np.random.default_rng(seed)
    shape = (2, size, *spaces.obs_shape)
    obs = rng.integers(256, size=shape, dtype=np.uint8) if spaces.pixels else rng.normal(size=shape)
    action = np.stack([spaces.random_action(rng) for _ in range(size)])
    arrays = (
        *(obs[0], action, 2 * rng.normal(size=size), obs[1]),
        *(1.0 * (np.arange(size) % 3 != 1), 1.0 * rng.integers(1, 4, size), rng.uniform(0.2, 1, size)),
    )
    return Batch(*(torch.tensor(a.astype(np.float32) if a.dtype == np.float64 else a) for a in arrays))


def make_noise(wanted, size=16, seed=0):
    generator = torch.Generator().manual_seed(seed)
    draw = {"normal": torch.randn, "uniform": torch.rand}
    return {name: draw[n.kind](size, *n.shape, generator=generator) for name, n in wanted.items()}


def as_arrays(tensors):
    return {name: tensor.numpy().astype(np.float64) for name, tensor in tensors.items()}


def linear(weights, name, x):
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def mlp(weights, prefix, x, relu_out=False):
    depth = sum(name.startswith(f"{prefix}mlp.ln") for name in weights) // 2
    for i in range(depth):
        x = linear(weights, f"{prefix}mlp.ln{i}", x)
        if relu_out or i < depth - 1:
            x = np.maximum(x, 0)
    return x
