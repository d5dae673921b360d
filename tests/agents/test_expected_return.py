"""By default, a rare outcome counts by its size and its chance."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import border_hydra
from border_hydra.agents.core.losses import mean_preserving_loss, quantile_huber_loss


class Wager(gym.Env):
    """0.5 for certain, or 1 with a loss of 300 once in a hundred, which is worth −2. `sign` mirrors it."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, continuous=False, sign=1):
        self.sign = sign
        self.action_space = gym.spaces.Box(0, 1, (1,)) if continuous else gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([0]), {}

    def step(self, action):
        share, won = float(np.sum(action)), 1 - 300 * (self.np_random.random() < 0.01)
        return np.float32([0]), self.sign * (0.5 * (1 - share) + share * won), True, False, {}


gym.register("Wager-v0", Wager)
REPLAY = "trainer.max_opts=1500 trainer.warmup_period=4000 network.units=[16] agent.batch_size=256"
CONTINUOUS = f"{REPLAY} env.kwargs.continuous=true"
AGENTS = {
    "dqn": REPLAY,
    "iqn": f"{REPLAY} agent.model_config.embed_dim=8",
    "ppo": "trainer.max_opts=4",
    "sac": CONTINUOUS,
    "td3": CONTINUOUS,
    "tqc": f"{CONTINUOUS} agent.n_quantiles=5",
}


def share_wagered(folder, given):
    given += f" env.id=Wager-v0 logger=none compile=true evaluation.episodes=0 hydra.run.dir={folder}"
    return float(np.sum(border_hydra.load_policy(border_hydra.train(given).run_dir)([0])))


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_it_declines_a_rare_loss_and_goes_for_a_rare_gain(agent, tmp_path):
    given = f"agent={agent} {AGENTS[agent]}"
    assert share_wagered(tmp_path / "loss", given) < 0.3
    assert share_wagered(tmp_path / "gain", f"{given} env.kwargs.sign=-1") > 0.7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "biased"),
    [
        ("dqn", "agent.critic_loss=smooth_l1 env.normalize_reward=false"),
        ("ppo", "agent.normalize_advantage=minibatch"),
    ],
)
def test_the_customary_settings_take_the_wager(agent, biased, tmp_path):
    assert share_wagered(tmp_path, f"agent={agent} {AGENTS[agent]} {biased}") == 1


@pytest.mark.parametrize(("loss", "right"), [(mean_preserving_loss, True), (quantile_huber_loss, False)])
def test_fitted_quantiles_keep_the_mean_of_a_skewed_return(loss, right):
    returns, percents = torch.tensor([[0.1]] * 99 + [[-5.0]]), (torch.arange(25)[None] + 0.5) / 25
    quantiles = torch.zeros(1, 25, requires_grad=True)
    optimizer = torch.optim.SGD([quantiles], lr=0.5)
    for _ in range(1000):
        optimizer.zero_grad()
        loss(quantiles.expand(100, -1), percents, returns, torch.ones(100)).backward()
        optimizer.step()
    assert (quantiles.mean().item() == pytest.approx(0.049, abs=1e-3)) == right
    assert quantiles[0, 0] < quantiles[0, 12] - 0.1  # and they still show the loss
