import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch.distributions import AffineTransform, Normal, TanhTransform, TransformedDistribution
from torch.testing import assert_close

from border_hydra.config.parts import ActionLimit, ActorConfig, NetworkConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.networks import GaussianActor

OBS = torch.zeros(32, 1)
MEAN, LOG_STD = torch.tensor([0.5, -0.3]), torch.tensor([-0.5, 0.2])
NORMAL = Normal(MEAN, LOG_STD.exp())
NOISE = torch.randn(32, 2, generator=torch.Generator().manual_seed(0))
U = MEAN + LOG_STD.exp() * NOISE


def make_actor(limit, low=(-2, 0), high=(2, 5), kind="mlp2", log_std=LOG_STD):
    """An actor whose Gaussian, for an observation of 0, is NORMAL."""
    spaces = Spaces(Box(-1, 1, (1,)), Box(np.float32(low), np.float32(high)))
    network = NetworkConfig(units=(), activation_out="sigmoid")  # which an actor ignores
    actor = GaussianActor(ActorConfig(kind, network, action_limit=limit), spaces)
    views = actor.weight_files()["actor.pt"]
    mean, std = ("mean.bias", "std.bias") if kind == "mlp2" else ("mlp.ln0.bias", "head2")
    views[f"actor.{mean}"].copy_(MEAN)
    views[f"actor.{std}"].copy_(log_std)
    return actor


@pytest.mark.parametrize("kind", ["mlp2", "mlp3"])
@pytest.mark.parametrize(
    ("action_scale", "centre", "scale"), [(None, [0, 2.5], [2, 2.5]), (3, [0, 0], [3, 3])]
)
def test_tanh_is_the_exact_change_of_variables(kind, action_scale, centre, scale):
    actor = make_actor(ActionLimit("tanh", action_scale=action_scale), kind=kind)
    centre, scale = torch.tensor(centre), torch.tensor(scale)
    reference = TransformedDistribution(NORMAL, [TanhTransform(), AffineTransform(centre, scale)])
    action, log_prob = actor(OBS).sample_with_log_prob(NOISE)
    assert_close(action, centre + scale * U.tanh())
    assert_close(actor(OBS).sample(NOISE), action)
    assert_close(log_prob, reference.log_prob(action).sum(1), rtol=0, atol=1e-3)
    assert_close(actor(OBS).log_prob(action), log_prob, rtol=0, atol=1e-3)
    assert_close(actor.act(OBS)[0], centre + scale * MEAN.tanh())


@pytest.mark.parametrize(
    ("limit", "low", "high"),
    [(ActionLimit(), [-2.0, 0.0], [2.0, 5.0]), (ActionLimit("clamp", -0.1, 0.2), [-0.1, -0.1], [0.2, 0.2])],
)
def test_clamp(limit, low, high):
    actor, low, high = make_actor(limit), torch.tensor(low), torch.tensor(high)
    action, log_prob = actor(OBS).sample_with_log_prob(NOISE)
    assert_close(action, U.clamp(low, high))
    assert_close(log_prob, NORMAL.log_prob(U).sum(1))
    assert_close(actor(OBS).log_prob(action), NORMAL.log_prob(action).sum(1))
    assert_close(actor.act(OBS)[0], MEAN.clamp(low, high))


@pytest.mark.parametrize(("low", "high"), [(-math.inf, math.inf), (0, math.inf), (-3e38, 3e38), (1, 1)])
def test_tanh_clamps_a_dimension_that_it_cannot_span(low, high):
    policy = make_actor(ActionLimit("tanh"), (-1, low), (1, high))(OBS)
    action, log_prob = policy.sample_with_log_prob(NOISE)
    assert_close(action, torch.stack([U[:, 0].tanh(), U[:, 1].clamp(low, high)], 1))
    slope = 1 - U[:, 0].tanh() ** 2
    assert_close(log_prob, NORMAL.log_prob(U).sum(1) - slope.log(), rtol=0, atol=1e-4)
    expected = NORMAL.log_prob(torch.stack([U[:, 0], action[:, 1]], 1)).sum(1) - slope.log()
    assert_close(policy.log_prob(action), expected, rtol=0, atol=1e-4)


def test_log_probabilities_and_gradients_are_finite_at_and_beyond_the_bounds():
    actor = make_actor(ActionLimit("tanh"))
    policy = actor(OBS[:3])
    at_bounds = policy.log_prob(torch.tensor([[-2.0, 0.0], [2.0, 5.0], [2.5, -1.0]]))
    total = at_bounds.sum() + policy.sample_with_log_prob(100 * NOISE[:3])[1].sum()
    assert total.isfinite()
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(total, list(actor.parameters())))


def test_log_std_is_limited():
    actor = make_actor(ActionLimit(), log_std=torch.tensor([-50.0, 50.0]))
    assert actor(OBS).log_std[0].tolist() == [-20, 2]


def test_a_limit_outside_the_space_is_refused():
    with pytest.raises(InputError, match=r"actor.action_limit: action_min \[3.0, 3.0\] lies above"):
        make_actor(ActionLimit(action_min=3))
