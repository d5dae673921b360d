"""PPO against slow and obvious arithmetic, PyTorch's distributions and Stable-Baselines3."""

import subprocess

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import distributions
from torch.testing import assert_close

import border_hydra
from benchmarks.peers import ROOT, install
from border_hydra.agents.core.batch import batch_type
from border_hydra.config.compose.composer import compose
from border_hydra.config.resolve import resolve
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.networks.distributions import Categorical
from tests.agents.helpers import CONTINUOUS, DISCRETE, make_agent, shaken
from tests.agents.tasks import BEST_ACTIONS
from tests.engine.toy import bound
from tests.training.tiny import PPO, interrupted_and_resumed, rows, train

PARTS = Spaces(Box(-1, 1, (4,)), MultiDiscrete([3, 2, 4]))


def derived(agent, **columns):
    """A rollout of these columns, which lead with (steps, environments), with the fields that PPO derives."""
    spec, ones = agent.data_spec(), torch.ones(columns["reward"].shape)
    kind = batch_type(spec.added(agent.spaces))
    given = {name: torch.tensor(values) for name, values in columns.items()}
    rollout = kind(**dict.fromkeys(kind._fields, ones) | given)
    with torch.no_grad():
        for name, how in spec.derived.items():
            values = how.function(flat(rollout) if how.by_row else rollout)
            rollout = rollout._replace(**{name: values.view(*ones.shape, *how.shape)})
    return rollout


def random_rollout(agent, steps, envs, seed):
    rng = np.random.default_rng(seed)
    obs, next_obs = rng.normal(size=(2, steps, envs, 4)).astype(np.float32)
    terminated, truncated = rng.random((2, steps, envs)) < rng.choice([0, 0.1, 0.5], (2, 1, 1))
    obs[1:] = np.where((terminated | truncated)[:-1, :, None], obs[1:], next_obs[:-1])
    action = np.array([[agent.spaces.random_action(rng) for _ in range(envs)] for _ in range(steps)])
    floats = {
        "reward": rng.normal(size=(steps, envs)),
        "continues": ~terminated,
        "ends": terminated | truncated,
    }
    return derived(
        agent, obs=obs, next_obs=next_obs, action=action, **{k: np.float32(v) for k, v in floats.items()}
    )


def flat(rollout):
    return type(rollout)(*(column.flatten(0, 1) for column in rollout))


@pytest.mark.parametrize("seed", range(20))
def test_advantages_are_the_weighted_mean_of_n_step_returns(seed):
    rng = np.random.default_rng(seed)
    gamma, lam, steps, envs = rng.uniform(0.5, 1), rng.choice([0, 0.6, 1]), *rng.integers(1, [12, 4])
    agent = shaken(make_agent({"kind": "ppo", "gamma": float(gamma), "gae_lambda": float(lam)}, DISCRETE))
    rollout = random_rollout(agent, steps, envs, seed)
    now, later = (agent.net.critic(obs).squeeze(2).detach() for obs in (rollout.obs, rollout.next_obs))
    for start, env in np.ndindex(steps, envs):
        returns, rewards = [], 0.0
        for n, step in enumerate(range(start, steps)):
            rewards += gamma**n * rollout.reward[step, env].item()
            returns.append(rewards + gamma ** (n + 1) * (rollout.continues * later)[step, env].item())
            if rollout.ends[step, env]:
                break
        mean = sum((1 - lam) * lam**n * each for n, each in enumerate(returns[:-1]))
        expected = mean + lam ** (len(returns) - 1) * returns[-1] - now[start, env].item()
        assert rollout.advantage[start, env].item() == pytest.approx(expected, abs=1e-5)


def scored(agent, batch):
    """The log-probabilities and entropies, by PyTorch's distributions."""
    out, space = agent.net.actor(batch.obs), agent.spaces.action
    if isinstance(space, Box):
        pi = distributions.Independent(distributions.Normal(out, agent.net.pi.log_std.exp()), 1)
        return pi.log_prob(batch.action), pi.entropy()
    sizes = [int(space.n)] if isinstance(space, Discrete) else space.nvec.tolist()
    parts = [distributions.Categorical(logits=logits) for logits in out.split(sizes, dim=1)]
    actions = batch.action.reshape(len(out), -1).unbind(1)
    return sum(pi.log_prob(a) for pi, a in zip(parts, actions, strict=True)), sum(
        pi.entropy() for pi in parts
    )


@pytest.mark.parametrize("spaces", [DISCRETE, CONTINUOUS, PARTS], ids=["discrete", "continuous", "parts"])
def test_the_loss_and_its_diagnostics(spaces):
    agent = make_agent({"kind": "ppo", "clip_range_vf": 0.3, "vf_coef": 0.7, "ent_coef": 0.1}, spaces)
    batch = flat(random_rollout(agent, 16, 3, seed=0))
    first = agent.loss(batch, {}).metrics
    assert (first["approx_kl"], first["clip_fraction"]) == (0, 0)

    loss = shaken(agent).loss(batch, {})
    log_prob, entropy, value = (
        x.detach().numpy() for x in (*scored(agent, batch), agent.net.critic(batch.obs)[:, 0])
    )
    advantage, old = batch.advantage.numpy(), batch.old_value.numpy()
    ratio, target = np.exp(log_prob - batch.old_log_prob.numpy()), advantage + old
    scaled = (advantage - advantage.mean()) / advantage.std(ddof=1)
    gain = scaled * np.where(scaled > 0, np.minimum(ratio, 1.2), np.maximum(ratio, 0.8))
    errors = np.maximum((value - target) ** 2, (old + np.clip(value - old, -0.3, 0.3) - target) ** 2)
    expected = {
        "policy_loss": -gain.mean(),
        "value_loss": errors.mean(),
        "entropy": entropy.mean(),
        "approx_kl": (ratio - 1 - np.log(ratio)).mean(),
        "clip_fraction": (abs(ratio - 1) > 0.2).mean(),
        "explained_variance": 1 - (target - old).var() / target.var(),
        "n_updates": 1,
    }
    assert 0 < expected["clip_fraction"] < 1
    assert {name: figure.item() for name, figure in loss.metrics.items()} == pytest.approx(expected, rel=1e-4)
    assert loss.value.item() == pytest.approx(
        -gain.mean() + 0.7 * errors.mean() - 0.1 * entropy.mean(), rel=1e-4
    )


def test_each_part_is_drawn_from_its_own_softmax():
    logits, count = torch.tensor([0.0, 1, 2, 3, -1, 0.5, 0.5, -2, 1]), 20_000
    pi = Categorical(PARTS)
    uniform = torch.rand(count, *pi.noise_shape, generator=torch.Generator().manual_seed(0))
    uniform[0] = torch.tensor([[0, 0, 0, 0.99]])  # the least draw must still beat a part's unused places
    actions = pi.sample(logits.expand(count, -1), uniform)
    for drawn, own in zip(actions.unbind(1), logits.split([3, 2, 4]), strict=True):
        assert_close(drawn.bincount(minlength=len(own)) / count, own.softmax(0), atol=0.012, rtol=0)
    assert pi.mode(logits[None]).tolist() == [[2, 0, 3]]


def test_an_opt_is_a_rollout_and_its_epochs(tmp_path):
    train(tmp_path, *PPO, "agent.n_epochs=3", "trainer.max_opts=2", "trainer.record_agent_info_interval=1")
    last = rows(tmp_path, "n_updates/mean")[-1]
    assert (last["env_steps"], last["n_updates/mean"]) == (2 * 24, 3 * 24 // 8)
    assert resolve(compose(["agent=ppo", "agent.batch_size=512"])).agent.n_updates_per_opt == 10 * 2048 // 512


@pytest.mark.slow
@pytest.mark.parametrize("way", [(), ("compile=true",), ("n_seeds=2",)], ids=["eager", "compiled", "stacked"])
def test_no_update_steps_from_the_kl_limit_on(way, tmp_path, stacking):
    given = (*PPO, *way, "optimizer.lr=0.05", "trainer.max_opts=1", "trainer.record_agent_info_interval=1")
    first = "seed-0" if "n_seeds=2" in way else ""
    train(tmp_path / "limited", *given, "agent.n_epochs=10", "agent.target_kl=0.02")
    steps = int(rows(tmp_path / "limited" / first, "n_updates/mean")[-1]["n_updates/mean"])
    assert 0 < steps < 30
    train(tmp_path / "short", *given, f"agent.n_updates_per_opt={steps}")
    found = (border_hydra.load_policy(tmp_path / run / first, "last").agent for run in ("limited", "short"))
    assert_close(*(list(agent.parameters()) for agent in found), rtol=1e-5, atol=1e-6)


def test_the_kl_limit_is_lifted_with_the_next_rollout(tmp_path):
    every = "trainer.record_agent_info_interval=1", "trainer.flush_record_interval=1"
    train(tmp_path, *PPO, *every, "optimizer.lr=0.05", "agent.target_kl=1e-6", "trainer.max_opts=3")
    assert [row["n_updates/mean"] for row in rows(tmp_path, "n_updates/mean")] == [1, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("way", [(), ("compile=true", "n_seeds=2")], ids=["eager", "compiled-packed"])
def test_it_resumes_exactly_within_a_rollout_and_within_an_epoch(way, tmp_path):
    given = (*PPO, *way, "trainer.max_opts=5", "trainer.eval_interval=2", "agent.target_kl=0.01")
    given += ("env.id=Pendulum-v1", "env.normalize_obs=true", "env.normalize_reward=true")
    cut, whole = interrupted_and_resumed(
        tmp_path, [("env step", 13), ("update", 8), ("env step", 61)], *given
    )
    assert cut == whole


def test_members_may_differ_in_every_float_and_still_share_a_program(one_thread):
    floats = {"gamma": 0.9, "gae_lambda": 0.8, "clip_range": 0.2, "clip_range_vf": 1.0, "vf_coef": 0.5}
    floats |= {"ent_coef": 0.1, "target_kl": 0.1, "log_std_init": -1.0}
    agents = [
        make_agent({"kind": "ppo"} | {k: f * v for k, v in floats.items()}, CONTINUOUS) for f in (1, 0.5)
    ]
    assert bound(agents, compile="native").compiled


def test_random_warm_up_actions_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"its own actions.*Set it to policy"):
        train(tmp_path, *PPO, "trainer.warmup_period=5", "trainer.warmup_actions=random")


@pytest.mark.slow
@pytest.mark.parametrize("ends", [False, True], ids=["time limit", "termination"])
@pytest.mark.parametrize("discrete", [True, False], ids=["discrete", "continuous"])
def test_it_learns_the_best_actions_and_their_values(discrete, ends, tmp_path):
    task = "env.id=tests.agents.tasks:ValueRing-v0", f"+env.kwargs={{ends:{ends},discrete:{discrete}}}"
    settings = """agent=ppo agent.gamma=0.5 agent.n_epochs=4 trainer.opt_interval=256 trainer.max_opts=40
        optimizer.lr=0.01 optimizer.schedule=linear optimizer.schedule_opts=40 network.units=[16]
        agent.log_std_init=-1 evaluation.episodes=0 logger=none compile=false device=cpu"""
    border_hydra.train([*settings.split(), *task, f"hydra.run.dir={tmp_path}"])
    agent = border_hydra.load_policy(tmp_path, "last", trust=True).agent.requires_grad_(False)
    best = torch.ones(3, dtype=torch.int64) if discrete else torch.tensor(BEST_ACTIONS).float()[:, None]
    states = agent.scaling.obs(torch.eye(3))
    assert_close(agent.act(states).action, best, atol=0.1, rtol=0)
    values = torch.tensor([1.75, 1.5, 1.0] if ends else [2.0, 2.0, 2.0])
    assert_close(agent.scaling.value(agent.net.critic(states)[:, 0]), values, atol=0.1, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_advantages_and_losses_equal_stable_baselines3s(env_id, tmp_path):
    command = [install("sb3"), "-m", "tests.peers.sb3_ppo", env_id, tmp_path / "sb3.npz"]
    subprocess.run(command, cwd=ROOT, check=True)
    theirs, env = np.load(tmp_path / "sb3.npz"), gym.make(env_id)
    raw = compose(["agent=ppo", "agent.batch_size=192", "trainer.opt_interval=192", "agent.n_epochs=8"])
    sections = {name: raw[name] for name in ("network", "trainer")} | {
        "optimizer": raw["optimizer"] | {"lr": 3e-3, "schedule": "constant"}
    }
    agent = make_agent(
        raw["agent"] | {"ent_coef": 0.01}, Spaces(env.observation_space, env.action_space), **sections
    )
    for name, parameter in agent.net.named_parameters():
        net, *_, layer, kind = name.split(".") if name != "pi.log_std" else ("", "", "")
        hidden, last = ("policy_net", "action_net") if net == "actor" else ("value_net", "value_net")
        layers = {"ln0": f"mlp_extractor.{hidden}.0", "ln1": f"mlp_extractor.{hidden}.2", "ln2": last}
        parameter.data.copy_(torch.tensor(theirs[f"{layers[layer]}.{kind}" if net else "log_std"]))

    columns = {name: np.float32(theirs[name]) for name in ("obs", "next_obs", "reward", "continues", "ends")}
    action = theirs["action"][..., 0].astype(np.int64) if env_id == "CartPole-v1" else theirs["action"]
    rollout = derived(agent, action=action, **columns)
    assert (rollout.ends * rollout.continues).any()
    assert_close(rollout.advantage, torch.tensor(theirs["advantage"]), rtol=1e-5, atol=1e-4)

    engine = bound([agent])
    for name, array in engine.batches[0].items():
        array[...] = getattr(flat(rollout), name)
    for update in range(1, 9):
        engine.update(update, [None])
    names = {"loss_ppo": "loss", "policy_loss": "policy_gradient_loss", "value_loss": "value_loss"}
    names |= {"clip_fraction": "clip_fraction", "explained_variance": "explained_variance"}
    expected = {ours: float(theirs[f"train/{name}"]) for ours, name in names.items()}
    expected["entropy"] = -float(theirs["train/entropy_loss"])
    assert {name: engine.metrics()[0][name] for name in expected} == pytest.approx(
        expected, rel=1e-3, abs=1e-5
    )


def test_its_defaults_give_way_to_one_environment_and_to_an_optimizer_class():
    config = resolve(compose(["agent=ppo", "env.exclusive=true", "optimizer._target_=torch.optim.SGD"]))
    assert (config.env.n_envs, config.agent.opt_config._target_) == (1, "torch.optim.SGD")
    with pytest.raises(InputError, match=r"env\.n_envs=8 needs another"):
        resolve(compose(["agent=ppo", "env.exclusive=true", "env.n_envs=8"]))
