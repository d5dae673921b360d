"""Whole runs, whose learned values and actions are compared with the closed form."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.stats import expectile

import border_hydra
from tests.agents.tasks import BEST_ACTIONS
from tests.training.tiny import UNSCALED

STATES = torch.eye(3)
AT_RANDOM = ["agent.explorer.eps_final=1"]


def slow(kind):
    return pytest.param(kind, marks=pytest.mark.slow)


def learn(run_dir, kind, task, opts, overrides):
    settings = f"""
        agent={kind} env.id=tests.agents.tasks:{task} agent.batch_size=64 network.units=[32]
        optimizer=adam optimizer.lr=0.02 optimizer.final_lr_scale=0
        trainer.max_opts={opts} trainer.warmup_period=60 trainer.opt_interval=1
        evaluation.episodes=0 logger=none compile=false device=cpu
    """
    result = border_hydra.train([*settings.split(), *overrides, f"hydra.run.dir={run_dir}"])
    return border_hydra.load_policy(result.run_dir, "last", trust=True).agent.requires_grad_(False)


def best_q_values(ends, later_rewards=(1.0, 1.0, 1.0)):
    """Of each state's best action, with γ = 1/2: without end under a time limit, else over the steps left."""
    steps = [range(1, 3 - state if ends else 50) for state in range(3)]
    return np.array([1 + sum(later_rewards[(s + t) % 3] / 2**t for t in steps[s]) for s in range(3)])


@pytest.mark.parametrize("ends", [False, True], ids=["time limit", "termination"])
@pytest.mark.parametrize("kind", ["dqn", slow("iqn")])
def test_discrete_q_values(kind, ends, tmp_path):
    overrides = [f"+env.kwargs={{ends:{ends},discrete:true}}", "agent.discount_factor=0.5", *AT_RANDOM]
    opts = {"dqn": 200, "iqn": 400}[kind]
    agent = learn(tmp_path, kind, "ValueRing-v0", opts, [*overrides, "agent.soft_update_interval=10"])
    states = agent.scaling.obs(STATES)
    q = agent.qnet(states) if kind == "dqn" else agent.iqn(states, torch.tensor([[0.5]]))[:, 0]
    assert_allclose(agent.scaling.value(q), best_q_values(ends)[:, None] - [1, 0], atol=0.1)


# What each agent's critic counts on in a later step, when the buffer holds uniformly random actions.
LATER_REWARDS = {
    # The reward and the entropy bonus add up to α·log ∫ exp(reward / α), here with α = 0.05.
    "sac": [1 + 0.05 * np.log(np.sqrt(0.05 * np.pi))] * 3,
    "crossq": [1 + 0.05 * np.log(np.sqrt(0.05 * np.pi))] * 3,
    "tqc": [1 + 0.05 * np.log(np.sqrt(0.05 * np.pi))] * 3,
    "td3": [1 - 0.2**2] * 3,  # the best action, less the variance of the target's noise
    # Its policy is ∝ exp(−10·distance²), a normal with variance 1/20.
    "awac": [0.95] * 3,
    "iql": [expectile(1 - (np.linspace(-1, 1, 1001) - best) ** 2, 0.7) for best in BEST_ACTIONS],
}
FIXED_ALPHA = ["agent.ent_coef_mode.kind=fix", "agent.ent_coef_mode.alpha=0.05"]
SETTINGS = {
    "sac": FIXED_ALPHA,
    "crossq": [*FIXED_ALPHA, "agent.output_scale=1"],
    "tqc": [*FIXED_ALPHA, "agent.n_quantiles=5", "agent.n_dropped=0"],
    # A deterministic actor climbs to a ReLU critic's nearest kink, which is not the parabola's top.
    "td3": ["agent.policy_delay=1", "network.activation=silu"],
    "awac": ["agent.inv_lambda=10", "actor.action_limit=clamp"],
    "iql": ["agent.inv_lambda=10", "agent.exp_adv_max=100", "agent.tau_iql=0.7"],
}


@pytest.mark.slow
@pytest.mark.parametrize("ends", [False, True], ids=["time limit", "termination"])
@pytest.mark.parametrize("kind", SETTINGS)
def test_continuous_actions_and_q_values(kind, ends, tmp_path):
    overrides = [f"+env.kwargs={{ends:{ends},discrete:false}}", "agent.gamma=0.5", "critic.tau=0.2"]
    overrides += ["trainer.warmup_period=3000", "agent.n_updates_per_opt=10", "agent.batch_size=256"]
    overrides += ["env.normalize_reward=false"]  # so that the temperatures are those of the closed forms
    opts = {"crossq": 100, "td3": 60}.get(kind, 30)
    agent = learn(tmp_path, kind, "ValueRing-v0", opts, [*overrides, *SETTINGS[kind]])
    states = agent.scaling.obs(STATES)
    assert_allclose(agent.act(states)[:, 0], BEST_ACTIONS, atol=0.1)
    for miss in (0.0, 0.5, -0.5):
        q = agent.critic.qvals(states, torch.tensor(BEST_ACTIONS[:, None] + miss, dtype=torch.float32))
        assert_allclose(q, [best_q_values(ends, LATER_REWARDS[kind]) - miss**2] * 2, atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sac", "td3", "xqc"])
def test_a_categorical_critic_learns_values_that_lie_beyond_its_first_atoms(kind, tmp_path):
    overrides = ["+env.kwargs={ends:false,discrete:false}", "agent.gamma=0.5", "critic.tau=0.2"]
    overrides += ["trainer.warmup_period=3000", "agent.n_updates_per_opt=10", "agent.batch_size=256"]
    overrides += ["env.normalize_reward=false", "critic.n_atoms=31", "critic.value_limit=0.5"]
    like = "td3" if kind == "td3" else "sac"
    overrides += [*SETTINGS[like], "agent.policy_delay=1", "actor.policy_config.units=[32]"]
    agent = learn(tmp_path, kind, "ValueRing-v0", 100, overrides)
    states = agent.scaling.obs(STATES)
    assert_allclose(agent.act(states)[:, 0], BEST_ACTIONS, atol=0.15)
    q = agent.critic.qvals(states, torch.tensor(BEST_ACTIONS[:, None], dtype=torch.float32))
    assert_allclose(q, [best_q_values(False, LATER_REWARDS[like])] * 2, atol=0.15)  # about 1.9


@pytest.mark.slow
def test_iqn_learns_the_quantiles_of_the_return(tmp_path):
    # With fewer draws or cosines of higher frequency, the noise in the fit exceeds the tolerance.
    tuning = ["trainer.warmup_period=10000", "agent.batch_size=256", "agent.model_config.embed_dim=8"]
    agent = learn(tmp_path, "iqn", "Gamble-v0", 500, [*AT_RANDOM, *tuning, *UNSCALED, "agent.fit_mean=false"])
    percents = torch.tensor([[0.1, 0.25, 0.5, 0.75, 0.9]])
    safe, gamble = agent.iqn(torch.ones(1, 1), percents)[0].T
    assert_allclose(safe, 4, atol=1.0)
    # The quantiles are 20τ; the Huber loss, which rounds off errors below 1, is least at 1/2 + 19τ.
    assert_allclose(gamble, 0.5 + 19 * percents[0], atol=1.0)
    assert agent.act(torch.ones(1, 1)) == 1
