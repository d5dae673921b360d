"""Each loss against its equation, worked in NumPy from the weight files."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.distributions import AffineTransform, Normal, TanhTransform, TransformedDistribution

from tests.agents.helpers import (
    CONTINUOUS,
    DISCRETE,
    HIGH,
    LOW,
    as_arrays,
    linear,
    make_agent,
    make_batch,
    make_noise,
    mlp,
    shaken,
)

ROWS = np.arange(16)
ERROR = {"mse": np.square, "smooth_l1": lambda e: np.where(abs(e) < 1, e**2 / 2, abs(e) - 0.5)}


def run(agent):
    """The agent's losses by phase, then its weights, the batch and the noise as arrays."""
    shaken(agent)
    batch, noise = make_batch(agent.spaces), make_noise(agent.update_noise())
    losses = {phase.name: phase.loss(batch, noise) for phase in agent.phases()}
    files = {name: as_arrays(tensors) for name, tensors in agent.weight_files().items()}
    b = SimpleNamespace(**{name: tensor.numpy() for name, tensor in batch._asdict().items()})
    b.discount = b.continues * 0.9**b.steps
    return losses, files, b, as_arrays(noise)


def close(tensor, expected):
    assert_allclose(tensor.detach().numpy(), expected, rtol=1e-4, atol=1e-5)


def qvals(files, obs, action, target=False):
    weights, stem = (files["critic.tgt.pt"], "critic_tgt") if target else (files["critic.pt"], "critic")
    return np.stack([mlp(weights, f"{stem}{i}.", np.hstack([obs, action]))[:, 0] for i in range(2)])


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("kind", ERROR)
def test_dqn(double, kind):
    config = {"kind": "dqn", "discount_factor": 0.9, "double_dqn": double, "critic_loss": kind}
    losses, files, b, _ = run(make_agent(config, DISCRETE, seed=1))
    next_q, next_online = mlp(files["qnet_tgt.pt"], "", b.next_obs), mlp(files["qnet.pt"], "", b.next_obs)
    assert (next_q.argmax(1) != next_online.argmax(1)).any()
    chosen = (next_online if double else next_q).argmax(1)
    error = mlp(files["qnet.pt"], "", b.obs)[ROWS, b.action] - b.reward - b.discount * next_q[ROWS, chosen]
    close(losses["critic"].value, np.mean(b.weight * ERROR[kind](error)))
    close(losses["critic"].priorities, abs(error))


def test_dqn_clips_rewards_in_the_loss_and_errors_in_the_priorities_alone():
    config = {"kind": "dqn", "discount_factor": 0.9, "clip_reward": 0.8, "clip_td_err": [0.3, 0.6]}
    agent = make_agent(config | {"record_verbose_level": 2}, DISCRETE)
    losses, files, b, _ = run(agent)
    q, reward = mlp(files["qnet.pt"], "", b.obs)[ROWS, b.action], b.reward.clip(-0.8, 0.8)
    target = reward + b.discount * mlp(files["qnet_tgt.pt"], "", b.next_obs).max(1)
    close(losses["critic"].value, np.mean(b.weight * (q - target) ** 2))
    close(losses["critic"].priorities, abs(q - target).clip(0.3, 0.6))
    for name, values in {"pred_mean": q, "tgt_mean": target, "reward_mean": reward}.items():
        close(losses["critic"].metrics[name], values.mean())
    assert agent.diagnostics()["mlp.ln0.weight_std"] == pytest.approx(
        files["qnet.pt"]["mlp.ln0.weight"].std()
    )


@pytest.mark.parametrize("percents", ["uniform8", "const10", "median"])
def test_iqn(percents):
    config = {"kind": "iqn", "discount_factor": 0.9, "model_config": {"embed_dim": 5}}
    config |= {"sample_percents_pred": percents, "sample_percents_tgt": "uniform10"}
    losses, files, b, noise = run(make_agent(config, DISCRETE))

    def z(weights, obs, tau):
        embedding = np.maximum(linear(weights, "embed", np.cos(np.pi * np.arange(1, 6) * tau)), 0)
        return mlp(weights, "m.", mlp(weights, "f.", obs, relu_out=True) * embedding)

    total = 0
    for row in ROWS:
        fixed = {"const10": np.linspace(0.05, 0.95, 10), "median": [0.5]}
        taus = fixed[percents] if percents in fixed else noise["pred"][row]
        next_z = np.array([z(files["iqn_tgt.pt"], b.next_obs[row], tau) for tau in noise["tgt"][row]])
        targets = b.reward[row] + b.discount[row] * next_z[:, next_z.mean(0).argmax()]
        quantiles = [z(files["iqn.pt"], b.obs[row], tau)[b.action[row]] for tau in taus]
        for tau, quantile in zip(taus, quantiles, strict=True):
            delta = targets - quantile
            total += b.weight[row] * np.mean(abs(tau - (delta < 0)) * ERROR["smooth_l1"](delta))
        close(losses["critic"].priorities[row], abs(targets.mean() - np.mean(quantiles)))
    close(losses["critic"].value, total / 16)


def test_bc_discrete_is_cross_entropy():
    losses, files, b, _ = run(make_agent({"kind": "bc"}, DISCRETE))
    odds = np.exp(mlp(files["policy_model.pt"], "", b.obs))
    close(losses["policy"].value, -np.mean(b.weight * np.log(odds[ROWS, b.action] / odds.sum(1))))


def test_bc_continuous_is_mean_squared_error():
    losses, files, b, _ = run(make_agent({"kind": "bc", "action_type": None}, CONTINUOUS))
    error = mlp(files["policy_model.pt"], "", b.obs) - b.action
    close(losses["policy"].value, np.mean(b.weight[:, None] * error**2))


def squashed_sample(weights, obs, noise):
    hidden = mlp(weights, "actor.", obs, relu_out=True)
    mean, std = linear(weights, "actor.mean", hidden), np.exp(linear(weights, "actor.std", hidden))
    centre, scale = (HIGH + LOW) / 2, (HIGH - LOW) / 2
    action = centre + scale * np.tanh(mean + std * noise)
    transforms = [TanhTransform(), AffineTransform(torch.tensor(centre), torch.tensor(scale))]
    policy = TransformedDistribution(Normal(torch.tensor(mean), torch.tensor(std)), transforms)
    return action, policy.log_prob(torch.tensor(action)).sum(1).numpy()


@pytest.mark.parametrize(
    ("mode", "kind", "target_entropy"),
    [
        ({"kind": "fix", "alpha": 0.3}, "mse", None),
        ({"kind": "auto"}, "smooth_l1", -2),
        ({"kind": "auto", "target_entropy": 0.5}, "mse", 0.5),
    ],
)
def test_sac(mode, kind, target_entropy):
    config = {"kind": "sac", "gamma": 0.9, "ent_coef_mode": mode, "critic_loss": kind}
    agent = make_agent(config, CONTINUOUS, actor={"action_limit": {"kind": "tanh"}})
    losses, files, b, noise = run(agent)
    alpha = mode.get("alpha", np.exp(files["ent_coef.pt"]["log_alpha"][0]))

    action, log_prob = squashed_sample(files["actor.pt"], b.obs, noise["action"])
    close(losses["actor"].value, np.mean(b.weight * (alpha * log_prob - qvals(files, b.obs, action).min(0))))
    if target_entropy is not None:
        (gradient,) = torch.autograd.grad(losses["actor"].value, agent.log_alpha)
        close(gradient, -np.mean(log_prob + target_entropy))

    action, log_prob = squashed_sample(files["actor.pt"], b.next_obs, noise["next_action"])
    target = b.reward + b.discount * (qvals(files, b.next_obs, action, target=True).min(0) - alpha * log_prob)
    error = qvals(files, b.obs, b.action) - target
    close(losses["critic"].value, np.mean(b.weight * ERROR[kind](error)))
    close(losses["critic"].priorities, abs(error).mean(0))


def clamped_sample(weights, obs, noise):
    return (mlp(weights, "actor.", obs) + np.exp(weights["actor.head2"]) * noise).clip(LOW, HIGH)


def weighted_likelihood_loss(weights, b, advantage, softmax):
    w = np.exp(3 * advantage)
    cap = WEIGHTED["exp_adv_max"]
    assert w.min() < cap < w.max()
    w = w / w.mean() if softmax else np.minimum(w, cap)
    policy = Normal(torch.tensor(mlp(weights, "actor.", b.obs)), torch.tensor(weights["actor.head2"]).exp())
    return -np.mean(b.weight * w * policy.log_prob(torch.tensor(b.action)).sum(1).numpy())


WEIGHTED = {"gamma": 0.9, "inv_lambda": 3, "exp_adv_max": 1.1}


@pytest.mark.parametrize("softmax", [False, True])
def test_awac(softmax):
    agent = make_agent(
        {"kind": "awac", "adv_softmax": softmax} | WEIGHTED, CONTINUOUS, actor={"kind": "mlp3"}
    )
    losses, files, b, noise = run(agent)
    actor, q = files["actor.pt"], qvals(files, b.obs, b.action)
    advantage = q.min(0) - qvals(files, b.obs, clamped_sample(actor, b.obs, noise["action"])).min(0)
    close(losses["actor"].value, weighted_likelihood_loss(actor, b, advantage, softmax))

    next_action = clamped_sample(actor, b.next_obs, noise["next_action"])
    error = q - b.reward - b.discount * qvals(files, b.next_obs, next_action, target=True).min(0)
    close(losses["critic"].value, (b.weight * error**2).mean(1).sum())
    assert list(losses) == ["actor", "critic"]


@pytest.mark.parametrize("softmax", [False, True])
def test_iql(softmax):
    config = {"kind": "iql", "adv_softmax": softmax, "tau_iql": 0.8} | WEIGHTED
    losses, files, b, _ = run(make_agent(config, CONTINUOUS, seed=2, actor={"kind": "mlp3"}))
    u = qvals(files, b.obs, b.action, target=True).min(0) - mlp(files["value.pt"], "value.", b.obs)[:, 0]
    assert u.min() < 0 < u.max()
    close(losses["value"].value, np.mean(b.weight * abs(0.8 - (u < 0)) * u**2))

    target = b.reward + b.discount * mlp(files["value.pt"], "value.", b.next_obs)[:, 0]
    close(losses["critic"].value, np.mean(b.weight * (qvals(files, b.obs, b.action) - target) ** 2))
    close(losses["actor"].value, weighted_likelihood_loss(files["actor.pt"], b, u, softmax))
    assert list(losses) == ["value", "critic", "actor"]
