"""A task in other units gives the same policy."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import border_hydra
from border_hydra.config.agents import REGISTRY
from tests.training.tiny import PPO, train, weights

PROBES = np.float32(np.random.default_rng(0).uniform(-1, 2, (20, 4)))
LOW, HIGH = np.float32([-1, 0.5]), np.float32([3, 0.75])


class Drift(gym.Env):
    """A point to steer home. `powers` of two multiply its four columns, its two actions and its reward.

    One column is constant, and one is 0 but for a rare spike.
    """

    def __init__(self, powers=(0,) * 7, discrete=False, offset=0.0):
        self.of_obs, self.of_action, self.of_reward = np.split(np.float32(2.0 ** np.array(powers)), [4, 6])
        self.observation_space, self.offset = Box(-np.inf, np.inf, (4,)), offset
        self.action_space = Discrete(3) if discrete else Box(LOW * self.of_action, HIGH * self.of_action)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1)
        return self.observe(), {}

    def step(self, action):
        push = action - 1.0 if np.ndim(action) == 0 else float((action / self.of_action) @ [0.5, -0.8])
        self.x += 0.3 * push
        reward = float(np.float32(1 - abs(self.x)) * self.of_reward[0])
        return self.observe(), reward, bool(abs(self.x) > 1.5), False, {}

    def observe(self):
        noise, spike = self.np_random.normal(), 50.0 * (self.np_random.random() < 0.05)
        return np.float32([self.x + self.offset, noise, 7, spike]) * self.of_obs


class Reach(Drift):
    """With goals. Only one that is met pays, and none of the task's own ever is."""

    def __init__(self, **options):
        super().__init__(**options)
        goal = Box(-np.inf, np.inf, (1,))
        self.observation_space = Dict(achieved_goal=goal, desired_goal=goal)

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, 0.0, *rest

    def observe(self):
        goals = np.float32([[self.x], [9]]) * self.of_obs[0]
        return {"achieved_goal": goals[0], "desired_goal": goals[1]}

    def compute_reward(self, achieved, goal, info):
        return self.of_reward[0] * (np.abs(achieved - goal)[..., 0] < 0.1 * self.of_obs[0])


gym.register("Drift-v0", Drift)
gym.register("Reach-v0", Reach)

DISCRETE = "env.kwargs.discrete=true"
ONLINE = {
    **{name: (f"agent={name}",) for name in ("sac", "td3", "tqc", "crossq", "awac", "droq")},
    **{name: (f"agent={name}", DISCRETE) for name in ("dqn", "iqn")},
    "simba": ("agent=simba", "actor.policy_config.units=[8]"),
    "sac-dynamics": ("agent=sac", "critic.dynamics_units=[8]"),
    "xqc": ("agent=xqc", "actor.policy_config.units=[8]"),
    "discrete-sac": ("agent=sac", DISCRETE),
    "prioritized": ("agent=dqn", DISCRETE, "buffer=prioritized", "buffer.n_step=3"),
    "ppo": (*PPO, "trainer.max_opts=4"),
    "ppo-memory": (*PPO, DISCRETE, "trainer.max_opts=4", "network.memory=gru", "agent.sequence_length=4"),
    "pqn": ("agent=pqn", *PPO[1:], DISCRETE, "trainer.max_opts=4"),
    "own": ("agent=sac", "agent._target_=border_hydra.agents.sac.Sac"),
    "compiled-packed": ("agent=sac", "compile=true", "n_seeds=2"),
}
OFFLINE = {
    **{name: (f"agent={name}",) for name in ("bc", "flow_bc", "iql", "td3_bc", "rebrac", "cql")},
    "discrete-cql": ("agent=cql", DISCRETE),
    "discrete-iql": ("agent=iql", DISCRETE),
    "discrete-bc": ("agent=bc", DISCRETE),
    "cal-ql-then-online": ("agent=cql", "agent.calibrated=true", "dataset.online=true"),
    "rlpd": ("agent=rlpd", "critic.n_nets=3"),
}


def write_log(path, powers, discrete):
    env, rng, steps = Drift(powers, discrete), np.random.default_rng(0), []
    for episode in range(8):
        obs = env.reset(seed=episode)[0]
        for step in range(10):
            action = rng.integers(3) if discrete else np.float32(rng.uniform(LOW, HIGH)) * env.of_action
            after, reward, *_ = env.step(action)
            steps.append((obs, action, reward, after, False, step == 9))
            obs = after
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    np.savez(path, **dict(zip(names, zip(*steps, strict=True), strict=True)))
    return f"dataset.source={path}"


def learned(folder, powers, *given):
    """The networks' weights, and the policy."""
    result = train(folder, *given, f"env.kwargs.powers={str(list(powers)).replace(' ', '')}")
    run = result.members[-1].run_dir if result.members else folder
    networks = {key: values for key, values in weights(run).items() if key[0] != "statistics.pt"}
    return networks, border_hydra.load_policy(run, "last", trust=True)


def test_every_agent_is_among_the_cases():
    assert {f"agent={kind}" for kind in REGISTRY} <= {case[0] for case in (ONLINE | OFFLINE).values()}


@pytest.mark.parametrize("name", ONLINE | OFFLINE)
def test_powers_of_two_change_no_bit(name, tmp_path):
    given, rng = (ONLINE | OFFLINE)[name], np.random.default_rng(list(name.encode()))
    extremes = 30 * rng.choice([-1, 1], 7)
    found = []
    for number, powers in enumerate(
        each.tolist() for each in (0 * extremes, extremes, rng.integers(-30, 31, 7))
    ):
        data = [write_log(tmp_path / f"{number}.npz", powers, DISCRETE in given)] if name in OFFLINE else []
        networks, policy = learned(tmp_path / str(number), powers, *given, "env.id=Drift-v0", *data)
        units = Drift(powers)
        actions = policy.batch(PROBES * units.of_obs) / (1 if DISCRETE in given else units.of_action)
        value = None
        if policy.config.agent.kind not in ("ppo", "bc", "flow_bc"):
            obs = PROBES[0] * units.of_obs
            value = policy.q_values(obs, policy(obs)) / units.of_reward[0]
        found.append((networks, actions.tolist(), value))
    assert found[0] == found[1] == found[2]


def test_nor_do_they_with_goals_that_only_hindsight_rewards(tmp_path):
    given = ("agent=sac", "buffer=her", "env.id=Reach-v0")
    plain, policy = learned(tmp_path / "plain", [0] * 7, *given)
    assert learned(tmp_path / "other", [-30, 0, 0, 0, 20, 5, 30], *given)[0] == plain
    assert policy.agent.scaling.return_scale == pytest.approx(1 / 5)


def test_without_scaling_they_do(tmp_path):
    for key in ("env.normalize_obs", "env.normalize_reward", "rescale"):
        given = ("agent=sac", "env.id=Drift-v0", f"{key}=false", "trainer.max_opts=5")
        runs = [learned(tmp_path / f"{key}{power}", [power] * 7, *given)[0] for power in (0, 1)]
        assert runs[0] != runs[1], key


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [("agent=sac", "trainer.max_opts=600"), ("agent=ppo", DISCRETE, "trainer.max_opts=4")],
    ids=["sac", "ppo"],
)
def test_a_thousand_deviations_added_to_a_column_matter_less_than_the_seed(agent, tmp_path):
    given = [*agent, "env.id=Drift-v0", "env.max_episode_steps=10", "network.units=[16,16]", "n_seeds=4"]
    given += ["logger=none", "compile=true", "trainer.eval_interval=null"]
    plain, shifted = (
        np.array([member.score for member in result.members])
        for offset in (0, 1000)
        for result in [
            border_hydra.train([*given, f"env.kwargs.offset={offset}", f"hydra.run.dir={tmp_path}/{offset}"])
        ]
    )
    assert min(plain) > 7  # standing still earns 5, and the best policy about 9
    assert abs(shifted.mean() - plain.mean()) <= np.ptp(plain)
