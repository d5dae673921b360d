from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import border_hydra
from border_hydra.config.run import EnvConfig, EvaluationConfig
from border_hydra.envs.batched.evaluate import make_evaluator
from border_hydra.envs.batched.identify import identified
from border_hydra.envs.probe import env_spaces
from border_hydra.errors import InputError, NonFiniteError
from tests.envs.batched import corridors
from tests.envs.batched.corridors import CONVENTIONS, ONE_HOT, TEAM, WITHOUT_LAST_OBSERVATION, as_overrides
from tests.envs.batched.playing import config_of, started, stored_episodes
from tests.training.tiny import train

SINGLE, GYMNASIUM = f"{corridors.__name__}.single", f"{corridors.__name__}.gymnasium"


def assert_same_as_single_copies(config, cut=lambda episode: episode, **kwargs):
    expected = stored_episodes(config_of(SINGLE, kwargs, n_envs=3))
    for ours, theirs in zip(stored_episodes(config), expected, strict=True):
        assert len(ours) >= 8
        assert ours[:8] == [cut(episode) for episode in theirs[:8]]
    return [row for own in expected for episode in own[:8] for row in episode[-1:]]


@pytest.mark.parametrize("name", CONVENTIONS)
def test_replay_holds_what_it_would_of_single_copies(name):
    last_rows = assert_same_as_single_copies(config_of(*CONVENTIONS[name], n_envs=3))
    assert {row["continues"] for row in last_rows} == {0, 1}


@pytest.mark.slow
def test_so_it_does_of_copies_in_other_processes():
    assert_same_as_single_copies(
        config_of(GYMNASIUM, {"kind": "AsyncVectorEnv", "mode": "SameStep"}, n_envs=3)
    )


def test_a_time_limit_with_no_last_observation_is_left_out_and_links_to_nothing():
    def cut(episode):
        if episode[-1]["continues"]:
            return episode[:-1]
        return [*episode[:-1], episode[-1] | {"next_obs": episode[-1]["obs"]}]

    assert_same_as_single_copies(config_of(*WITHOUT_LAST_OBSERVATION, n_envs=3), cut)


def test_the_end_of_a_finite_horizon_is_a_termination():
    target, _ = CONVENTIONS["isaac"]
    config = config_of(target, {"finite_horizon": True}, n_envs=3)
    assert_same_as_single_copies(config, lambda episode: [*episode[:-1], episode[-1] | {"continues": 0}])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("masked", ["observation", "info", "method"])
def test_masks_are_those_of_single_copies(mode, masked):
    def cut(episode):  # once a copy has reset, its method cannot tell what the last observation allowed
        return (
            episode[:-1] if (mode, masked) == ("SameStep", "method") and episode[-1]["continues"] else episode
        )

    config = config_of(GYMNASIUM, {"mode": mode, "masked": masked}, n_envs=3)
    assert_same_as_single_copies(config, cut, masked=masked)
    assert [False, True] in [row["mask"] for row in stored_episodes(config)[0][1]]


@pytest.mark.parametrize("name", ["next-step", "same-step", "disabled", "maniskill"])
def test_episodes_have_their_own_return_length_and_last_info(name):
    with started(config_of(*CONVENTIONS[name], n_envs=2, info_keys=("cell",))) as (envs, _):
        ended = [envs.step(np.array([1, 0])).episodes for _ in range(7)]
    cells = [{"cell": 3}, {"cell": 0}] if name != "maniskill" else [{}, {}]
    walker = {"return": 1, "length": 3, "is_success": 1, "success_once": 1} | cells[0]
    idler = {"return": 0, "length": 3, "is_success": 0, "success_once": 0} | cells[1]
    assert ended[:3] == [{}, {}, {0: walker, 1: idler}]
    assert next(each[0] for each in ended[3:] if 0 in each) == walker | {"length": 2}


Q_CASES = [*CONVENTIONS.items(), ("no last observation", WITHOUT_LAST_OBSERVATION), ("team", TEAM)]


@pytest.mark.parametrize(
    "task",
    [
        pytest.param(task, id=name, marks=[] if name == "careless" else pytest.mark.slow)
        for name, task in Q_CASES
    ],
)
def test_dqn_finds_the_exact_q_values(task, tmp_path):
    given = "agent.discount_factor=0.8 agent.tau=0.2 agent.soft_update_interval=1 network.units=[32]"
    given += " optimizer.lr=5e-3 optimizer.schedule=linear agent.batch_size=64 buffer.capacity=2000"
    given += " trainer.max_opts=500 trainer.warmup_period=1000 trainer.eval_interval=null env.n_envs=4"
    train(tmp_path, "agent=dqn", *as_overrides(*task), *given.split(), "env.max_episode_steps=null")
    policy = border_hydra.load_policy(tmp_path, "last")
    assert np.array([policy.q_values(obs) for obs in ONE_HOT[:3]]) == pytest.approx(
        corridors.q_values(0.8), abs=5e-3
    )


class Uneven(gym.Env):
    """An episode has as many steps as its seed's remainder by 7, plus one; later ones have a single step."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.left = 1 if seed is None else seed % 7 + 1
        return 0, {}

    def step(self, action):
        self.left -= 1
        return 0, 1.0, not self.left, False, {}


def three_uneven(mode):
    return gym.vector.SyncVectorEnv([Uneven] * 3, autoreset_mode=mode)


class Idle:
    def reset(self, seed=None, rows=None):
        pass

    def act(self, obs, deterministic, masks):
        return np.zeros(len(obs), int)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize(("limit", "lengths"), [(99, [1, 2, 3, 4, 5, 6, 7]), (5, [1, 2, 3, 4, 5, 5, 5])])
def test_evaluation_does_not_favour_the_episodes_that_end_first(mode, limit, lengths):
    with identified(config_of(f"{__name__}.three_uneven", {"mode": mode})) as config:
        evaluation = EvaluationConfig(episodes=7, seed=0, max_episode_steps=limit)
        evaluator = make_evaluator(config, evaluation, env_spaces(config))
        assert [episode["return"] for episode in evaluator.run(Idle())] == lengths


def sync_cartpoles(num_envs):
    return gym.make_vec("CartPole-v1", num_envs, "sync")


def pool_of_the_users(num_envs):
    import envpool

    return gym.wrappers.vector.RecordEpisodeStatistics(
        envpool.make_gymnasium("CartPole-v1", num_envs=num_envs)
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"vector": "native"},
        {"vector": "envpool"},
        {"_target_": f"{__name__}.sync_cartpoles"},
        {"_target_": f"{__name__}.pool_of_the_users"},
    ],
)
def test_a_seed_repeats_and_neighbouring_seeds_share_no_start(fields):
    def starts(seed):
        with started(EnvConfig("CartPole-v1", n_envs=16, **fields), seed) as (envs, _):
            return {tuple(row) for row in envs.obs.tolist()}

    assert starts(0) == starts(0)
    assert len(starts(0) | starts(1)) == 32


class Silent(corridors.Tensors, gym.vector.VectorEnv):
    pass


class Misdeclared(corridors.ManiSkillLike):
    metadata = {"autoreset_mode": "next_step"}  # noqa: RUF012


class Declared(corridors.Tensors):
    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}  # noqa: RUF012


class Broken(Declared):
    def step(self, actions):
        obs, reward, *rest = super().step(actions)
        reward[1] = float("nan")
        return obs, reward, *rest


def normalized(num_envs, where):
    if where == "copies":
        return gym.make_vec("CartPole-v1", num_envs, "sync", wrappers=[gym.wrappers.NormalizeReward])
    return gym.wrappers.vector.NormalizeObservation(gym.make_vec("CartPole-v1", num_envs))


NATIVE = partial(EnvConfig, "CartPole-v1", vector="native")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (config_of(f"{__name__}.Silent", {}), "does not tell how it starts its next episodes"),
        (config_of(f"{__name__}.Misdeclared", {}), "declares the autoreset mode NEXT_STEP"),
        (config_of(f"{__name__}.normalized", {"where": "copies"}), "has a NormalizeReward"),
        (config_of(f"{__name__}.normalized", {"where": "batch"}), "has a NormalizeObservation"),
        (config_of(*CONVENTIONS["isaac"], max_episode_steps=2), "cannot end the episodes"),
        (config_of(*CONVENTIONS["isaac"], vector="subprocess"), "env.vector=subprocess is not for"),
        (config_of("builtins.dict", {}), "made a dict"),
        (NATIVE(action_repeat=2), "env.action_repeat=2 is not for"),
        (NATIVE(kwargs={"sutton_barto_rewards": True}), "Did you mean sutton_barto_reward"),
        (NATIVE(wrappers=({"_target_": "gymnasium.wrappers.FlattenObservation"},)), "wraps one environment"),
        (NATIVE(wrappers=({"_target_": "gymnasium.wrappers.vector.ClipReward"},)), "clip the scores"),
        (EnvConfig("Pendulum-v1", vector="native"), "has no batched implementation"),
        (EnvConfig("ALE/Pong-v5", vector="envpool"), "Did you mean Pong-v5"),
        (EnvConfig("CartPole-v1", vector="envpool", n_envs=4, kwargs={"batch_size": 2}), "first to finish"),
        (EnvConfig("ALE/Pong-v5", vector="native", kwargs={"reward_clipping": True}), "through env.atari"),
    ],
)
def test_what_would_give_a_wrong_result_is_refused(config, message):
    with pytest.raises(InputError, match=message), started(config) as (envs, _):
        for _ in range(4):
            envs.step(np.zeros(len(envs.obs), int))


def test_the_advice_to_declare_the_mode_works():
    with started(config_of(f"{__name__}.Declared", {})) as (envs, _):
        assert [envs.step(np.ones(1, int)).reward[0] for _ in range(5)] == [0, 0, 1, 0, 1]


def test_a_mode_that_ale_has_left_behind_is_not_taken_for_anothers():
    with identified(EnvConfig("ALE/Pong-v5", vector="native")):
        pass
    with pytest.raises(InputError, match="does not tell"), started(config_of(f"{__name__}.Silent", {})):
        pass


def test_a_reward_that_is_not_finite_names_its_copy():
    with (
        pytest.raises(NonFiniteError, match="the reward nan in copy 1"),
        started(config_of(f"{__name__}.Broken", {})),
    ):
        pass


@pytest.mark.parametrize("vector", ["native", "envpool"])
def test_a_librarys_cartpoles_step_as_one_does(vector):
    """Each stored transition is taken again, from its observation, by Gymnasium's single CartPole."""
    config = EnvConfig("CartPole-v1", vector=vector, n_envs=3, max_episode_steps=14)
    episodes = [episode for own in stored_episodes(config, 100) for episode in own]
    task = gym.make("CartPole-v1").unwrapped
    for episode in episodes:
        task.reset()
        assert np.abs(episode[0]["obs"]).max() <= 0.05
        for row in episode:
            task.state = np.array(row["obs"])
            next_obs, reward, terminated, *_ = task.step(row["action"])
            assert row["next_obs"] == pytest.approx(next_obs, abs=1e-5)
            assert row["reward"] == reward and (row["continues"] == (not terminated) or len(episode) == 14)
    assert {(len(each) == 14, each[-1]["continues"]) for each in episodes} >= {(True, 1), (False, 0)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "vector", "kwargs"),
    [
        ("ALE/SpaceInvaders-v5", "native", {}),
        ("ALE/SpaceInvaders-v5", "native", {"autoreset_mode": "SameStep"}),
        ("SpaceInvaders-v5", "envpool", {}),
    ],
)
def test_atari_trains_on_clipped_rewards_and_lives_and_reports_whole_games(name, vector, kwargs):
    """An invader is worth 5 to 30 points, and a game has three lives."""
    with started(EnvConfig(name, vector=vector, kwargs=kwargs)) as (envs, _):
        rng, blocks = np.random.default_rng(0), []
        while not (blocks and blocks[-1].episodes):
            blocks.append(envs.step(rng.integers(6, size=1)))
    rewards, score = [block.reward[0] for block in blocks], blocks[-1].episodes[0]["return"]
    assert set(rewards) == {0, 1} and score % 5 == 0 and score >= 5 * sum(rewards)
    assert sum(block.terminated[0] for block in blocks) in (3, 4)  # the game can end after its last life
    assert np.array_equal(blocks[-1].next_obs[0, :3], blocks[-1].obs[0, 1:])
