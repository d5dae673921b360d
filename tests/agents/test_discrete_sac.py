"""SAC with discrete actions, against sums written out and a closed form."""

import numpy as np
import pytest
import torch
from scipy.special import softmax

import border_hydra
from border_hydra.agents.core.batch import batch_type
from tests.agents.helpers import DISCRETE, make_agent, make_batch, shaken
from tests.training.tiny import train


@pytest.mark.parametrize("masked", [False, True])
def test_the_losses_are_sums_over_the_valid_actions(masked):
    config = {"kind": "sac", "gamma": 0.9, "ent_coef_mode": {"kind": "auto", "entropy_share": 0.3}}
    agent, batch = shaken(make_agent(config, DISCRETE)), make_batch(DISCRETE)
    masks = np.random.default_rng(0).random((2, 16, 3)) < (0.5 if masked else 1)
    masks[:, range(16), batch.action] = True
    if masked:
        batch = batch_type(("mask", "next_mask"))(*batch, *torch.tensor(masks))
    alpha, actor, critic, gaps = agent.log_alpha.exp().item(), [], [], []

    def soft_value(obs, valid, nets):
        pi, q = (
            softmax(agent.actor(obs).detach().numpy()[valid]),
            nets(obs[None]).detach().numpy()[:, 0, valid],
        )
        return pi @ (q.min(axis=0) - alpha * np.log(pi)), -pi @ np.log(pi)

    for i in range(16):
        value, entropy = soft_value(batch.obs[i], masks[0, i], agent.critic.online)
        later, _ = soft_value(batch.next_obs[i], masks[1, i], agent.critic.target)
        target = batch.reward[i] + batch.continues[i] * 0.9 ** batch.steps[i] * later
        q = agent.critic.online(batch.obs[i][None])[:, 0, batch.action[i]]
        actor.append(-batch.weight[i].item() * value)
        critic.append((batch.weight[i] * (q - target) ** 2).mean().item())
        gaps.append(entropy - 0.3 * np.log(masks[0, i].sum()))
    losses = [phase.loss(batch, {}).value for phase in agent.phases()]
    assert [loss.item() for loss in losses] == pytest.approx([np.mean(actor), np.mean(critic)], rel=1e-4)
    assert torch.autograd.grad(losses[0], agent.log_alpha)[0].item() == pytest.approx(np.mean(gaps), abs=1e-5)


def test_its_policy_becomes_the_softmax_of_its_values(tmp_path):
    settings = """agent=sac agent.gamma=0.5 agent.batch_size=64 critic.tau=0.1 agent.ent_coef_mode.kind=fix
        agent.ent_coef_mode.alpha=0.5 trainer.max_opts=600 trainer.warmup_period=200 optimizer.lr=0.01
        env.normalize_obs=false env.normalize_reward=false
        network.units=[16] evaluation.episodes=0 logger=none device=cpu
        env.id=tests.agents.tasks:ValueRing-v0"""
    border_hydra.train(f"{settings} +env.kwargs={{ends:false,discrete:true}} hydra.run.dir={tmp_path}")
    agent = border_hydra.load_policy(tmp_path, "last", trust=True).agent.requires_grad_(False)
    rewards = np.array([0.0, 1.0])
    value = 0.5 * np.log(np.exp(rewards / 0.5).sum()) / (1 - 0.5)
    np.testing.assert_allclose(agent.q_values(torch.eye(3)), [rewards + 0.5 * value] * 3, atol=0.05)
    np.testing.assert_allclose(agent.actor(torch.eye(3)).softmax(1), [softmax(rewards / 0.5)] * 3, atol=0.03)


@pytest.mark.parametrize(
    ("env_id", "key"),
    [("CartPole-v1", "actor.min_log_std"), ("Pendulum-v1", "agent.ent_coef_mode.entropy_share")],
)
def test_a_key_for_the_other_kind_of_action_is_warned_of(env_id, key, tmp_path, caplog):
    train(tmp_path / "plain", "agent=sac", f"env.id={env_id}", "trainer.max_opts=1")
    assert "no effect" not in caplog.text
    train(tmp_path / "set", "agent=sac", f"env.id={env_id}", f"{key}=0.1", "trainer.max_opts=1")
    assert f"{key} has no effect" in caplog.text
