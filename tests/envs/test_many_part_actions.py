"""`MultiDiscrete` and `MultiBinary` actions, from the environment to a dataset and an export."""

import itertools
import runpy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete, MultiBinary, MultiDiscrete

import border_hydra
from border_hydra.commands.main import main
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from tests.training.tiny import DQN, PPO, train

SPACES = {
    "uneven": MultiDiscrete([3, 2], start=[-1, 5]),
    "grid": MultiBinary((1, 2)),
    "huge": MultiBinary(11),
}
SECRETS = {"uneven": [[1, 5], [-1, 6]], "grid": [[[1, 0]], [[0, 1]]]}


class Lock(gym.Env):
    """Each part that matches the secret of the state pays 1."""

    observation_space = Discrete(2)

    def __init__(self, kind):
        self.kind, self.action_space = kind, SPACES[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2))
        return self.state, {}

    def step(self, action):
        assert action in self.action_space and action.dtype == self.action_space.dtype
        return (
            self.state,
            float((action == SECRETS.get(self.kind, [0, 0])[self.state]).sum()),
            True,
            False,
            {},
        )


gym.register("Lock-v0", Lock)


def lock(kind):
    return f"env.id={__name__}:Lock-v0", f"env.kwargs.kind={kind}", "optimizer.lr=0.02"


def test_combinations_count_with_the_last_part_fastest():
    spaces = Spaces.from_json(Spaces(Discrete(2), SPACES["uneven"], combined=True).to_json())
    every = [list(each) for each in itertools.product([-1, 0, 1], [5, 6])]
    assert [spaces.decode_action(index).tolist() for index in range(6)] == every
    assert spaces.encode_action_batch(every).tolist() == list(range(6))


@pytest.mark.slow
@pytest.mark.parametrize("kind", SECRETS)
@pytest.mark.parametrize(
    "agent", [(*DQN, "trainer.max_opts=300"), (*PPO, "trainer.max_opts=25")], ids=["dqn", "ppo"]
)
def test_it_is_learned_and_exported(agent, kind, tmp_path):
    train(tmp_path / "run", *agent, *lock(kind), "trainer.eval_interval=null")
    policy = border_hydra.load_policy(tmp_path / "run", "last", trust=True)
    assert (
        main(["export", str(tmp_path / "run"), "--trust", "--format=numpy", f"--out={tmp_path / 'out'}"]) == 0
    )
    exported = runpy.run_path(str(tmp_path / "out/policy.py"))["Policy"]()
    assert policy.batch([0, 1]).tolist() == exported([0, 1]).tolist() == SECRETS[kind]


@pytest.mark.slow
@pytest.mark.parametrize("kind", SECRETS)
def test_bc_and_dqn_learn_from_what_collect_wrote(kind, tmp_path):
    train(tmp_path / "run", *PPO, *lock(kind), "trainer.max_opts=25", "trainer.eval_interval=null")
    words = [str(tmp_path / "run"), "--trust", "--steps=200", "--epsilon=0.3", f"--out={tmp_path / 'data'}"]
    assert main(["collect", *words]) == 0
    for agent in ("bc", "dqn"):
        train(
            tmp_path / agent,
            f"agent={agent}",
            *lock(kind),
            f"dataset.source={tmp_path / 'data'}",
            "trainer.max_opts=200",
        )
        assert (
            border_hydra.load_policy(tmp_path / agent, "last", trust=True).batch([0, 1]).tolist()
            == SECRETS[kind]
        )


def test_a_value_that_no_part_has_is_refused_in_a_file(tmp_path):
    actions = np.zeros((9, 1, 2))
    actions[4, 0, 1] = 2
    np.savez(
        tmp_path / "data.npz",
        observations=np.zeros(9),
        actions=actions,
        rewards=np.ones(9),
        terminals=np.ones(9),
    )
    with pytest.raises(InputError, match="not in MultiBinary"):
        train(tmp_path / "run", "agent=bc", *lock("grid"), f"dataset.source={tmp_path / 'data.npz'}")


@pytest.mark.parametrize(("agent", "words"), [("dqn", "2,048 combinations"), ("awac", "needs continuous")])
def test_an_agent_that_cannot_take_it_points_to_one_that_can(agent, words, tmp_path):
    with pytest.raises(InputError, match=f"{words}.*Try agent=ppo"):
        train(tmp_path / "refused", f"agent={agent}", *lock("huge"))
    assert train(tmp_path / "run", *PPO, *lock("huge"), "trainer.max_opts=1").status == "finished"
