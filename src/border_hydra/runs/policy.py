"""Loads the policy that a run folder holds."""

from pathlib import Path

import torch

from border_hydra.agents.core.base import Agent, Tensors
from border_hydra.agents.core.build import build_agent
from border_hydra.agents.core.policy import Policy
from border_hydra.agents.core.scalars import Scalars
from border_hydra.agents.core.weights import SCALARS, load_weights
from border_hydra.config.resolve import resolve
from border_hydra.config.trust import ENVIRONMENT, POLICY
from border_hydra.envs import wrapper_statistics
from border_hydra.networks.files import read_tensors
from border_hydra.runs import migrate
from border_hydra.runs.folder import RunFolder


def load_policy(
    run_dir: str | Path, weights: str = "best", trust: bool = False, *, with_env: bool = True
) -> Policy:
    """Build the run's agent and load its weights.

    Pass `with_env=False` if `policy.config.env` will not be built. That section then needs no trust.
    """
    sections = (*POLICY, *ENVIRONMENT) if with_env else POLICY
    folder = RunFolder(run_dir)
    config = resolve(folder.read_config(trust, sections), training=False)
    folder.weights_dir(weights)  # refuses a run that has none
    spaces = folder.read_spaces()
    agent = build_agent(config, spaces, config.seed)
    load_run_weights(agent, folder, weights)
    if (file := folder.weights_dir(weights) / SCALARS).exists():
        Scalars(agent).load(read_tensors(file))
    return Policy(agent.eval(), spaces, config, folder.read_summary().get("env_steps", 0))


def load_deployed_policy(run_dir: str | Path, weights: str, trust: bool) -> Policy:
    """Load a policy that needs no environment, and applies an outermost `NormalizeObservation` itself."""
    policy = load_policy(run_dir, weights, trust, with_env=False)
    statistics = wrapper_statistics.load(RunFolder(run_dir).weights_dir(weights))
    policy.normalizer = wrapper_statistics.outermost(policy.config.env.wrappers, statistics)
    return policy


def load_run_weights(agent: Agent, run: RunFolder, weights: str) -> None:
    """Load the run's "best" or "last" weights into the agent."""
    stored = run.stored_spaces()

    def read(file: Path) -> Tensors:
        tensors = migrate.weights(file, read_tensors, stored, agent.spaces)
        return {name: torch.as_tensor(tensor) for name, tensor in tensors.items()}

    load_weights(agent, run.weights_dir(weights), read)
