"""Whole runs, whose learned values are compared with the closed form."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import border_hydra

STATES = torch.eye(3)
# With γ = 1/2: 1 + γ + γ² + …, without end under a time limit, else over the steps that are left.
VALUES = {False: np.array([2.0, 2.0, 2.0]), True: np.array([1.75, 1.5, 1.0])}
AT_RANDOM = ["agent.explorer.eps_final=1"]


def slow(kind):
    return pytest.param(kind, marks=pytest.mark.slow)


def learn(run_dir, kind, task, opts, overrides):
    settings = f"""
        agent={kind} env.id=tests.agents.tasks:{task} agent.batch_size=64 network.units=[32]
        optimizer=adam optimizer.lr=0.02 optimizer.schedule=linear optimizer.schedule_opts={opts}
        trainer.max_opts={opts} trainer.warmup_period=60 trainer.opt_interval=1
        evaluation.episodes=0 logger=none compile=false device=cpu
    """
    result = border_hydra.train([*settings.split(), *overrides, f"hydra.run.dir={run_dir}"])
    return border_hydra.load_policy(result.run_dir, "last", trust=True).agent.requires_grad_(False)


@pytest.mark.parametrize("ends", [False, True], ids=["time limit", "termination"])
@pytest.mark.parametrize("kind", ["dqn", slow("iqn")])
def test_discrete_q_values(kind, ends, tmp_path):
    overrides = [f"+env.kwargs={{ends:{ends},discrete:true}}", "agent.discount_factor=0.5", *AT_RANDOM]
    agent = learn(tmp_path, kind, "ValueRing-v0", 200, [*overrides, "agent.soft_update_interval=10"])
    q = agent.qnet(STATES) if kind == "dqn" else agent.iqn(STATES, torch.tensor([[0.5]]))[:, 0]
    assert_allclose(q, np.stack([VALUES[ends] - 1, VALUES[ends]], axis=1), atol=0.05)


@pytest.mark.parametrize("ends", [False, True], ids=["time limit", "termination"])
@pytest.mark.parametrize("kind", ["sac", slow("awac"), slow("iql")])
def test_continuous_q_values(kind, ends, tmp_path):
    overrides = [f"+env.kwargs={{ends:{ends},discrete:false}}", "agent.gamma=0.5", "critic.tau=0.2"]
    if kind == "sac":
        overrides += ["agent.ent_coef_mode.kind=fix", "agent.ent_coef_mode.alpha=0"]
    agent = learn(tmp_path, kind, "ValueRing-v0", 150 if kind == "sac" else 400, overrides)
    assert_allclose(agent.critic.qvals(STATES, agent.act(STATES)), [VALUES[ends]] * 2, atol=0.05)


def test_iqn_learns_the_quantiles_of_the_return(tmp_path):
    tuning = ["trainer.warmup_period=3000", "optimizer.lr=0.01", "agent.model_config.embed_dim=16"]
    agent = learn(tmp_path, "iqn", "Gamble-v0", 600, [*AT_RANDOM, *tuning])
    percents = torch.tensor([[0.1, 0.25, 0.5, 0.75, 0.9]])
    safe, gamble = agent.iqn(torch.ones(1, 1), percents)[0].T
    assert_allclose(safe, 4, atol=0.2)
    # The quantiles are 20τ; the Huber loss, which rounds off errors below 1, is least at 1/2 + 19τ.
    assert_allclose(gamble, 0.5 + 19 * percents[0], atol=0.6)
    assert agent.act(torch.ones(1, 1)) == 1
