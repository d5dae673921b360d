"""PQN against slow and obvious arithmetic, and on tasks whose values are known."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch.nn import functional as F
from torch.testing import assert_close

import border_hydra
from border_hydra.agents.core.batch import batch_type
from border_hydra.config.parts import NetworkConfig
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.networks import build_network
from tests.agents.helpers import DISCRETE, make_agent, make_noise, shaken
from tests.envs.masked_task import ENV as MASKED
from tests.training.tiny import PPO, interrupted_and_resumed, train

PQN = ("agent=pqn", *PPO[1:])


def random_rollout(agent, steps, envs, rng):
    """A rollout as the agent collects it, with terminations, time limits and any masks."""
    obs, next_obs = torch.tensor(rng.normal(size=(2, steps, envs, 4)), dtype=torch.float32)
    mask, next_mask = torch.tensor(rng.permuted(np.broadcast_to([1, 1, 0], (2, steps, envs, 3)), axis=3) > 0)
    terminated, truncated = torch.tensor(rng.random((2, steps, envs)) < rng.choice([0, 0.1, 0.5], (2, 1, 1)))
    ends = terminated | truncated
    obs[1:], mask[1:] = (
        torch.where(ends[:-1, :, None], now[1:], then[:-1])
        for now, then in ((obs, next_obs), (mask, next_mask))
    )
    noise = make_noise(agent.explore_noise(), steps * envs)
    valid = mask.flatten(0, 1) if agent.spaces.masks else None
    acted = agent.explore(obs.flatten(0, 1), noise, torch.tensor(0.0), valid)
    kind = batch_type(agent.data_spec().added(agent.spaces))
    columns = {
        "obs": obs,
        "next_obs": next_obs,
        "mask": mask,
        "next_mask": next_mask,
        "action": acted.action.view(steps, envs),
        "max_q": acted.extras["max_q"].view(steps, envs),
        "reward": torch.tensor(rng.normal(size=(steps, envs)), dtype=torch.float32),
        "continues": (~terminated).float(),
        "ends": ends.float(),
    }
    return kind(*(columns.get(name, torch.ones(steps, envs)) for name in kind._fields))


@pytest.mark.parametrize("seed", range(20))
def test_targets_are_the_weighted_mean_of_n_step_returns(seed):
    rng = np.random.default_rng(seed)
    gamma, lam, steps, envs = rng.uniform(0.5, 1), rng.choice([0, 0.6, 1]), *rng.integers(1, [12, 4])
    spaces = DISCRETE.replace(masks="info") if seed % 2 else DISCRETE
    config = {"kind": "pqn", "gamma": float(gamma), "q_lambda": float(lam)}
    agent = shaken(make_agent(config, spaces)).requires_grad_(False)
    rollout = random_rollout(agent, steps, envs, rng)
    targets, q = agent.lambda_return(rollout), agent.qnet(rollout.next_obs)
    for start, env in np.ndindex(steps, envs):
        returns, rewards = [], 0.0
        for n, step in enumerate(range(start, steps)):
            rewards += gamma**n * rollout.reward[step, env].item()
            best = max(q[step, env][rollout.next_mask[step, env]] if seed % 2 else q[step, env])
            returns.append(rewards + gamma ** (n + 1) * (rollout.continues[step, env] * best).item())
            if rollout.ends[step, env]:
                break
        mean = sum((1 - lam) * lam**n * each for n, each in enumerate(returns[:-1]))
        expected = mean + lam ** (len(returns) - 1) * returns[-1]
        assert targets[start, env].item() == pytest.approx(expected, abs=1e-5)


def test_the_loss_is_half_the_squared_error_of_the_action_taken():
    agent = shaken(make_agent({"kind": "pqn"}, DISCRETE)).requires_grad_(False)
    rollout = random_rollout(agent, 6, 3, np.random.default_rng(0))
    batch = type(rollout)(*(column.flatten(0, 1) for column in rollout._replace(target=rollout.reward)))
    q = agent.qnet(batch.obs).numpy()[np.arange(18), batch.action]
    assert agent.critic_loss(batch, {}).value == pytest.approx(np.mean((q - batch.reward.numpy()) ** 2) / 2)


@pytest.mark.parametrize("kind", ["cnn", "atari_cnn"])
def test_the_conv_norm_is_over_each_pixels_channels(kind):
    net = build_network(NetworkConfig(kind=kind, conv_norm=True), (2, 36, 36), 3, "network")
    first, second = net.encoder.images[0].convolutions[:2] if kind == "cnn" else (net.c1, net.c2)
    seen = []
    first.register_forward_hook(lambda layer, given, out: seen.append(out))
    second.register_forward_pre_hook(lambda layer, given: seen.append(given[0]))
    net(torch.randint(256, (5, 2, 36, 36), dtype=torch.uint8))
    variance, mean = torch.var_mean(seen[0], dim=1, keepdim=True, correction=0)
    assert_close(seen[1], F.relu((seen[0] - mean) / (variance + 1e-5).sqrt()))


def test_convolutions_can_be_chosen_and_must_fit():
    spaces = Spaces(Box(0, 255, (4, 84, 84), np.uint8), Discrete(3))
    network = {"kind": "cnn", "convolutions": [[16, 8, 4], [32, 4, 2]]}
    image = make_agent({"kind": "pqn"}, spaces, network=network).qnet.encoder.images[0]
    assert image.linear.in_features == 32 * 9 * 9
    with pytest.raises(InputError, match="kernel of 30 where only 20×20 is left"):
        make_agent({"kind": "pqn"}, spaces, network=network | {"convolutions": [[16, 8, 4], [8, 30, 1]]})


@pytest.mark.parametrize(
    "way",
    [(MASKED,), pytest.param(("compile=true", "n_seeds=2"), marks=pytest.mark.slow)],
    ids=["masks", "compiled-packed"],
)
def test_it_resumes_exactly_within_a_rollout_and_within_an_epoch(way, tmp_path):
    given = (*PQN, *way, "trainer.max_opts=4", "trainer.eval_interval=2")
    cut, whole = interrupted_and_resumed(tmp_path, [("env step", 13), ("update", 8)], *given)
    assert cut == whole


def test_continuous_actions_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"agent=pqn needs discrete actions.*Try agent=sac"):
        train(tmp_path, *PQN, "env.id=Pendulum-v1")


@pytest.mark.parametrize("ends", [False, True], ids=["time limit", "termination"])
def test_it_learns_the_best_actions_and_their_values(ends, tmp_path):
    task = "env.id=tests.agents.tasks:ValueRing-v0", f"+env.kwargs={{ends:{ends},discrete:true}}"
    settings = """agent=pqn agent.gamma=0.5 agent.q_lambda=0.1 env.n_envs=4 trainer.opt_interval=128
        trainer.max_opts=25 optimizer.lr=0.02 network.units=[16] agent.explorer.eps_final=0.2
        evaluation.episodes=0 logger=none compile=false device=cpu"""
    border_hydra.train([*settings.split(), *task, f"hydra.run.dir={tmp_path}"])
    policy = border_hydra.load_policy(tmp_path, "last", trust=True)
    best = np.array([1.75, 1.5, 1.0] if ends else [2.0, 2.0, 2.0])
    found = [policy.q_values(state) for state in range(3)]
    np.testing.assert_allclose(found, np.stack([best - 1, best], axis=1), atol=0.06)
