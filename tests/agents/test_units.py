"""The same task in other units is learned alike."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.distributions import AffineTransform, Normal, TanhTransform, TransformedDistribution

import border_hydra
from border_hydra.agents.core.scaling import Scaling
from border_hydra.commands.main import main
from border_hydra.config.parts import ActionLimit, ActorConfig, NetworkConfig
from border_hydra.config.yaml_file import dump_yaml, read_yaml
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.networks import GaussianActor
from tests.agents.scaled import rescaled
from tests.training.tiny import SAC, UNSCALED, overrides, rows, train, weights, write_dataset


class Aim(gym.Env):
    """One step, which costs the miss of x/2 in half-widths."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, low=-1.0, high=1.0):
        self.action_space = gym.spaces.Box(low, high, (1,))
        self.centre, self.width = ((low + high) / 2, (high - low) / 2) if high < 1e30 else (0, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1)
        return np.float32([self.x]), {}

    def step(self, action):
        return (
            np.float32([0]),
            -abs((float(action[0]) - self.centre) / self.width - self.x / 2),
            True,
            False,
            {},
        )


gym.register("Aim-v0", Aim)
FREE = gym.spaces.Box(-np.inf, np.inf, (1,))
PROBES = np.float32([[-0.8], [0.1], [0.9]])


def aim(low, high):
    return "env.id=Aim-v0", f"env.kwargs={{low:{low},high:{high}}}"


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["sac", "awac", "iql", "bc"])
def test_other_units_give_the_same_policy_and_losses(agent, tmp_path):
    found, shares = [], np.random.default_rng(0).uniform(-1, 1, (50, 1))
    for low, high in ((-1, 1), (0, 1000), (-0.01, 0.01), (-1e12, 1e12)):
        centre, width, run = (low + high) / 2, (high - low) / 2, tmp_path / str(high)
        np.savez(
            tmp_path / "data",
            obs=shares,
            actions=centre + width * shares / 2,
            rewards=shares,
            dones=shares < 2,
        )
        data = [f"dataset.source={tmp_path / 'data.npz'}"] if agent in ("iql", "bc") else []
        train(run, f"agent={agent}", *aim(low, high), *data, "optimizer.lr=0.01", "trainer.max_opts=12")
        (last,) = (row for row in rows(run) if any(name.startswith("loss_") for name in row))
        actions = (border_hydra.load_policy(run, "last").batch(PROBES)[:, 0] - centre) / width
        found.append(
            [*actions, *(value for name, value in last.items() if name.startswith(("loss_", "ent")))]
        )
    np.testing.assert_allclose(found[1:], [found[0]] * 3, atol=2e-3)


@pytest.mark.parametrize("kind", ["tanh", "clamp"])
def test_the_density_is_that_of_the_scaled_action(kind):
    spaces = rescaled(Spaces(Aim.observation_space, gym.spaces.Box(100, 500, (1,))))
    actor = GaussianActor(
        ActorConfig("mlp3", NetworkConfig(units=(4,)), action_limit=ActionLimit(kind)), spaces
    )
    policy, actions = actor(torch.tensor(PROBES)), torch.tensor([[150.0], [300.0], [480.0]])
    transforms = [*([TanhTransform()] if kind == "tanh" else []), AffineTransform(300, 200)]
    in_env_units = TransformedDistribution(Normal(policy.mean, policy.log_std.exp()), transforms).log_prob(
        actions
    )
    torch.testing.assert_close(policy.log_prob(actions), in_env_units[:, 0] + np.log(200, dtype=np.float32))


@pytest.mark.parametrize("bound", ["inf", "3.4e38"])
def test_absent_bounds_train_with_a_word_whose_advice_silences_it(bound, tmp_path, caplog):
    limits = ("actor.action_limit.action_min=-1", "actor.action_limit.action_max=1")
    for name, given in (("limited", limits), ("free", ())):
        assert train(tmp_path / name, "agent=sac", *aim(f"-{bound}", bound), *given).score > -5
        assert ("lack a bound" in caplog.text) == (name == "free")


@pytest.mark.parametrize("agent", ["sac", "bc"])
def test_bounds_far_wider_than_the_limits_or_the_data_do_not_set_the_units(agent, tmp_path):
    x = np.linspace(-1, 1, 50)[:, None]
    np.savez(tmp_path / "data", obs=x, actions=x, rewards=x, dones=x < 2)
    limits = ("actor.action_limit.action_min=-1", "actor.action_limit.action_max=1")
    given = limits if agent == "sac" else ()
    for bound in (1, 1e6):
        data = (f"dataset.source={tmp_path / 'data.npz'}", *aim(-bound, bound))
        train(tmp_path / str(bound), f"agent={agent}", *data, *given, "trainer.max_opts=12")
    assert weights(tmp_path / "1") == weights(tmp_path / "1000000.0")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "reaches"),
    [
        ("awac", True),
        ("awac actor.action_limit=clamp", True),
        ("awac actor.action_limit=clamp agent.inv_lambda=0.2", False),
    ],
)
def test_awac_reaches_a_best_action_at_the_bound_from_mostly_random_data(agent, reaches, tmp_path):
    actions = np.random.default_rng(0).uniform(-1, 1, (400, 1))
    actions[::4] = 1
    np.savez(tmp_path / "data", obs=0 * actions, actions=actions, rewards=0.3 * actions, dones=actions < 2)
    given = (f"dataset.source={tmp_path / 'data.npz'}", "optimizer.lr=0.02", "agent.batch_size=128")
    train(tmp_path / "run", *f"agent={agent}".split(), *aim(-1, 1), *given, "trainer.max_opts=200")
    assert (border_hydra.load_policy(tmp_path / "run", "last")([0])[0] > 0.9) == reaches


def test_own_code_is_scaled_as_ours_is(tmp_path):
    given = ("agent=sac", *aim(0, 1000))
    for key in ("rescale=true", "rescale=false"):
        train(tmp_path / key, *given, key)
        train(tmp_path / f"own-{key}", *given, key, "agent._target_=border_hydra.agents.sac.Sac")
        assert weights(tmp_path / f"own-{key}") == weights(tmp_path / key)
    assert weights(tmp_path / "rescale=true") != weights(tmp_path / "rescale=false")


def test_a_rerun_of_an_unscaled_run_and_weights_from_it_stay_unscaled(tmp_path, caplog):
    old = train(tmp_path / "old", *SAC, *UNSCALED, "rescale=false").run_dir
    raw = read_yaml(old / "config.yaml")
    del raw["format_version"], raw["rescale"], raw["env"]["normalize_obs"], raw["env"]["normalize_reward"]
    (old / "config.yaml").write_text(dump_yaml(raw))
    again = ("env=pendulum", "env.max_episode_steps=25", f"hydra.run.dir={tmp_path / 'again'}")
    assert main(["rerun", str(old), *again]) == 0
    assert weights(tmp_path / "again") == weights(old)
    train(tmp_path / "next", *SAC, f"init.run={old}", "optimizer.lr=0", "agent.ent_coef_mode.lr=0")
    first, second = (border_hydra.load_policy(run, "last") for run in (old, tmp_path / "next"))
    assert first.q_values([1, 0, 0], [1.5]) == second.q_values([1, 0, 0], [1.5])
    assert "The rewards are not scaled, as in init.run" in caplog.text


@pytest.mark.parametrize(
    ("wrapper", "found"),
    [
        (gym.wrappers.ClipAction, (100, 500)),
        (lambda env: gym.wrappers.TimeLimit(gym.wrappers.ClipAction(env), 50), (100, 500)),
        (
            lambda env: gym.wrappers.TransformAction(env, lambda x: 300 + 200 * np.tanh(x), FREE),
            (-np.inf, np.inf),
        ),
    ],
    ids=["clipped", "beneath", "squashed"],
)
def test_bounds_are_found_beneath_a_wrapper_that_only_clips(wrapper, found, tmp_path):
    given = [*overrides("agent=sac", "trainer.max_opts=1"), f"hydra.run.dir={tmp_path}"]
    border_hydra.train(given, env=lambda: wrapper(Aim(100, 500)))
    space = border_hydra.load_policy(tmp_path).spaces.action
    assert (space.low, space.high) == found


def test_unbounded_actions_take_their_units_from_the_data(tmp_path):
    x = np.linspace(-1, 1, 50)[:, None]
    for power in (0, -20):
        np.savez(tmp_path / "data", obs=x, actions=x * 2.0**power, rewards=x, dones=x < 2)
        given = ("agent=bc", f"dataset.source={tmp_path / 'data.npz'}", *aim("-inf", "inf"))
        train(tmp_path / str(power), *given, "evaluation.episodes=0")
    assert weights(tmp_path / "0") == weights(tmp_path / "-20")


def test_bytes_are_scaled_wherever_they_become_a_vector(tmp_path):
    image, small = gym.spaces.Box(0, 255, (8, 8), np.uint8), gym.spaces.Box(0, 3, (1,), np.uint8)
    spaces = Spaces(gym.spaces.Dict(a=image, b=small, c=gym.spaces.Box(0, 255, (1,))), gym.spaces.Discrete(2))
    encoded = spaces.encode_obs({"a": np.full((8, 8), 51, np.uint8), "b": [2], "c": [200]})
    assert Scaling(spaces.replace(scaled_bytes=True)).obs(torch.tensor(encoded)).tolist() == pytest.approx(
        [0.2] * 64 + [2, 200]
    )

    pictures = np.random.default_rng(0).integers(256, size=(30, 8, 8), dtype=np.uint8)
    policies = []
    for name, values in (("bytes", pictures), ("floats", pictures / np.float32(255))):
        columns = {
            "obs/a": values,
            "actions": np.arange(30) % 2,
            "rewards": np.ones(30),
            "dones": np.ones(30),
        }
        np.savez(tmp_path / name, **columns)
        given = ("agent=dqn", "network=mlp", "env.max_episode_steps=5", "dataset.normalize_obs=false")
        run = train(tmp_path / name, *given, f"dataset.source={tmp_path / name}.npz")
        policies.append(border_hydra.load_policy(run.run_dir).q_values({"a": values[0]}))
    np.testing.assert_allclose(*policies, atol=1e-6)


def test_actions_that_look_like_choices_are_taken_so_or_named(tmp_path):
    with np.load(write_dataset(tmp_path / "data.npz", 0)) as file:
        columns, ids = dict(file), np.arange(100) % 2
    np.savez(tmp_path / "data.npz", **columns | {"actions": 1.0 * ids})
    train(tmp_path / "ids", "agent=dqn", f"dataset.source={tmp_path / 'data.npz'}")
    assert border_hydra.load_policy(tmp_path / "ids").spaces.action.n == 2
    np.savez(tmp_path / "data.npz", **columns | {"actions": (actions := np.eye(2)[ids])})
    with pytest.raises(InputError, match=r"look one-hot.*argmax"):
        train(tmp_path / "run", "agent=dqn", f"dataset.source={tmp_path / 'data.npz'}")
    np.savez(tmp_path / "data.npz", **columns | {"actions": actions, "observations": np.zeros((100, 4))})
    with pytest.raises(InputError, match=r"looks one-hot.*argmax"):
        train(tmp_path / "run", "agent=dqn", "env.id=CartPole-v1", f"dataset.source={tmp_path / 'data.npz'}")
