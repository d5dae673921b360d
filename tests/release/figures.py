"""A few figures of every run under a folder, to compare with those that the release reached."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box
from safetensors.numpy import load_file

import border_hydra
from tests.training.tiny import summary

SIZE_TOLERANCE = 1e-4


def runs_in(top):
    return sorted(file.parent for file in Path(top).rglob("summary.json"))


def actions_of(run):
    """Of both sets of weights, with any Q-values, on observations of which some lie far from all it saw."""
    found = []
    for weights in ("best", "last"):
        policy = border_hydra.load_policy(run, weights, trust=True)
        space = copy.deepcopy(policy.spaces.observation)
        space.seed(0)
        mask = np.ones(policy.spaces.action_dim) if policy.spaces.masks else None
        normal = np.random.default_rng(0).standard_normal
        for size in (0.1, 1, 30):
            obs = size * normal(space.shape) if isinstance(space, Box) else space.sample()
            if policy.normalizer:  # the figures are for the output of the wrapper whose work it does
                obs = obs * policy.normalizer.divisor + policy.normalizer.mean
            found += np.ravel(action := policy(obs, mask=mask)).tolist()
            if policy.config.agent.kind not in ("ppo", "bc", "flow_bc"):
                found.append(policy.q_values(obs, action))
    return found


def figures_of(run):
    """Its opts, its score and, by file, the sum of its networks' weights' sizes."""
    sizes = {
        file.name: sum(np.abs(array, dtype=float).sum() for array in load_file(file).values())
        for file in sorted((run / "last").iterdir())
        if file.name not in ("statistics.pt", "scalars.pt")
    }
    return {name: summary(run)[name] for name in ("opt_steps", "eval_return")} | {"weights": sizes}


def assert_as_recorded(top, record):
    expected = {
        run: each for run, each in json.loads(record.read_text()).items() if Path(run).parts[0] == top
    }
    assert {run.as_posix() for run in runs_in(top)} == set(expected) != set()
    for name, recorded in expected.items():
        found = figures_of(Path(name))
        assert (summary(Path(name))["status"], found["opt_steps"]) == ("finished", recorded["opt_steps"])
        # Another processor may round differently.
        assert found["eval_return"] == pytest.approx(recorded["eval_return"], rel=1e-4)
        assert found["weights"] == pytest.approx(recorded["weights"], abs=SIZE_TOLERANCE)
