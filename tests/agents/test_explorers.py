import numpy as np
import pytest
import torch

from border_hydra.agents.core.explorers import build_explorer
from border_hydra.config.agents import Explorer

Q = torch.tensor([0.0, 1.5, 1.0])


def shares(config, env_steps=0):
    explorer, n = build_explorer(config, 3), 40_000
    uniform = torch.rand(n, *explorer.noise.shape, generator=torch.Generator().manual_seed(0))
    return explorer(Q.expand(n, 3), uniform, torch.tensor(float(env_steps))).bincount(minlength=3).numpy() / n


def test_softmax_takes_actions_in_proportion_to_exp_q():
    odds = np.exp(Q.numpy())
    assert shares(Explorer("softmax")) == pytest.approx(odds / odds.sum(), abs=0.01)


@pytest.mark.parametrize(
    ("n_opts", "env_steps", "epsilon"),
    [(0, 0, 0.9), (0, 50, 0.6), (25, 25, 0.6), (0, 100, 0.3), (0, 1e6, 0.3)],
)
def test_epsilon_is_linear_in_the_actions_taken(n_opts, env_steps, epsilon):
    config = Explorer("epsilon_greedy", n_opts, eps_start=0.9, eps_final=0.3, final_step=100)
    expected = [epsilon / 3, 1 - 2 * epsilon / 3, epsilon / 3]
    assert shares(config, env_steps) == pytest.approx(expected, abs=0.01)
