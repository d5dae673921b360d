"""A run's weights as a function from observations to actions."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from border_hydra.agents.base import Agent
from border_hydra.agents.build import build_agent
from border_hydra.agents.weights import load_weights
from border_hydra.config.resolve import resolve
from border_hydra.config.run import RunConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.runs.folder import RunFolder


class Policy:
    def __init__(self, agent: Agent, spaces: Spaces, config: RunConfig) -> None:
        self.agent = agent
        self.spaces = spaces
        self.config = config

    def __call__(self, obs: Any) -> Any:
        """The deterministic action for one observation as the environment gave it, ready for `env.step`."""
        return self.spaces.decode_action(self.act(self.spaces.encode_obs(obs)[None])[0])

    def act(self, encoded: np.ndarray) -> np.ndarray:
        """Encoded actions for a batch of encoded observations."""
        with torch.no_grad():
            return self.agent.act(torch.tensor(encoded)).numpy()


def load_policy(run_dir: str | Path, weights: str = "best", trust: bool = False) -> Policy:
    folder = RunFolder(run_dir)
    config = resolve(folder.read_config(trust), training=False)
    source = folder.weights_dir(weights)
    spaces = folder.read_spaces()
    agent = build_agent(config, spaces, config.seed)
    load_weights(agent, source)
    return Policy(agent.eval(), spaces, config)
