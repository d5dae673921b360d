"""Run folders with untrained weights, made without an environment."""

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from border_hydra.agents.core.build import build_agent
from border_hydra.agents.core.weights import save_weights
from border_hydra.config.resolve import resolve
from border_hydra.envs.spaces import Spaces
from border_hydra.runs.folder import RunFolder
from tests.agents.scaled import fill_statistics

CARTPOLE = Spaces(Box(-5, 5, (4,)), Discrete(2))
PENDULUM = Spaces(Box(-8, 8, (3,)), Box(-2, 2, (1,)))
FRAMES = Spaces(Box(0, 255, (4, 84, 84), np.uint8), Discrete(6))


def make_run(path, spaces, agent, **sections):
    """`agent` is a kind or the agent section. Best, last, online and target weights all differ."""
    raw = {
        "agent": {"kind": agent} if isinstance(agent, str) else agent,
        "env": {"id": "Unused-v0"},
        "trainer": {"max_opts": 40},
        **sections,
    }
    raw["network"] = {"units": [16, 12], **raw.get("network", {})}
    if agent == "bc":
        raw["agent"]["action_type"] = None
        raw.setdefault("dataset", {"source": "unused.npz"})
    run = RunFolder(path)
    run.write_config(raw)
    run.write_spaces(spaces)
    run.write_summary({"status": "finished", "opt_steps": 40})
    for seed, name in enumerate(("best", "last")):
        model = fill_statistics(build_agent(resolve(raw), spaces, seed), reward_unit=2.5 - seed)
        generator = torch.Generator().manual_seed(seed)
        with torch.no_grad():
            for parameter_name, parameter in model.named_parameters():
                parameter += (
                    0.3
                    * parameter.abs().mean().clamp(0.01)
                    * torch.randn(parameter.shape, generator=generator)
                )
                if parameter_name.endswith("bias"):  # or they choose one action whatever the observation
                    parameter *= 0.01 if spaces.pixels else 0.1
        run.write_weights(name, lambda folder, model=model: save_weights(model, folder))
    return path


def observations(spaces, n):
    space = spaces.observation
    space.seed(0)
    samples = [space.sample() for _ in range(n)]
    if not spaces.pixels:
        return samples
    # Uniform noise all looks alike to a network, so each picture keeps one patch of it.
    rng = np.random.default_rng(0)
    pictures = np.zeros_like(samples)
    for picture, noise in zip(pictures, samples, strict=True):
        corner = [rng.integers(side - 16) if side > 16 else 0 for side in space.shape]
        patch = tuple(slice(start, start + 12) for start in corner)
        picture[patch] = noise[patch]
    return list(pictures)
