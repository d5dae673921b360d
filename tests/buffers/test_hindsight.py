"""Relabelled batches against a list of transitions, read the slow and obvious way."""

from collections import Counter
from contextlib import ExitStack, closing

import numpy as np
import pytest
from scipy.stats import chisquare

from border_hydra.buffers.hindsight import Hindsight
from border_hydra.buffers.replay import make_replay
from border_hydra.buffers.spec import DataSpec
from border_hydra.config.run import BufferConfig, EnvConfig, PerConfig
from border_hydra.envs.copies.copies import EnvCopies
from border_hydra.envs.probe import env_spaces
from tests.envs.goal_tasks import BITS, CRASH, TRAIL, Trail
from tests.envs.stored import stored
from tests.envs.transitions import block, transitions

GAMMA = 0.9
PLACE, TAG, GOAL, GOAL_TAG = range(4)  # the first columns of Trail's observation


class Played:
    """Random steps, in a buffer and in a list."""

    def __init__(self, env, seed, share, scale, shift, spaces, **buffer):
        self.env, self.share, self.scale, self.shift, self.buffer = env, share, scale, shift, buffer
        self.spaces, self.rng = spaces(env_spaces(env, masks=True)), np.random.default_rng(seed)
        self.pool = EnvCopies(env, self.spaces, np.random.default_rng(seed), goals=True)
        self.source, self.rows, self.pending, self.cuts = self.empty(), [], [], set()

    def empty(self):
        config, rng, n_envs = BufferConfig(**self.buffer), np.random.default_rng(0), self.env.n_envs
        replay = make_replay(config, self.spaces, rng=rng, gamma=GAMMA, n_envs=n_envs)
        return Hindsight(replay, self.share, self.spaces, n_envs, self.scale, self.pool.goal_rewards)

    def play(self, steps):
        for _ in range(steps):
            if not self.pending:
                masks = [None] * self.env.n_envs if self.pool.masks is None else self.pool.masks
                actions = [self.spaces.random_action(self.rng, mask) for mask in masks]
                self.pending = transitions(self.pool.step(actions))
            self.rows.append(row := self.pending.pop(0))
            self.source.add(block(row._replace(reward=row.reward * self.scale + self.shift)))

    def cut(self):
        self.source.end_episodes()
        self.cuts.add(len(self.rows))

    def sample(self, size, source=None):
        out = {name: field.zeros(size) for name, field in DataSpec().fields(self.spaces).items()}
        out["steps"] += 1
        (source or self.source).sample_into(out, 0)
        return out

    def future(self, start):
        """The row and those after it in its episode."""
        chain = []
        for number, row in enumerate(self.rows[start:], start):
            if chain and number in self.cuts:
                break
            if row.env == self.rows[start].env:
                chain.append(row)
                if row.terminated or row.truncated:
                    break
        return chain

    def close(self):
        self.pool.close()


@pytest.fixture
def played():
    with ExitStack() as stack:

        def make(env, seed=0, share=0.8, scale=1.0, shift=0.0, spaces=lambda spaces: spaces, **buffer):
            return stack.enter_context(closing(Played(env, seed, share, scale, shift, spaces, **buffer)))

        yield make


def slow_sample(game, chain, goal, ends, toll):
    """Trail's rules, step by step. `goal` is None for the episode's own."""
    total = 0.0
    for k, row in enumerate(chain[: game.buffer["n_step"]]):
        reward, terminal = row.reward, row.terminated
        if goal is not None:
            crashed = row.reward + abs(row.next_obs[PLACE] - row.obs[GOAL]) <= CRASH
            distance = abs(row.next_obs[PLACE] - goal[0])
            paid = Trail.toll_at(row.next_obs[TAG]) if toll and distance == 0 and row.action != 1 else 0
            reward, terminal = -distance - paid + CRASH * crashed, crashed or (ends and distance == 0)
        total += GAMMA**k * (reward * game.scale + game.shift)
        if terminal:
            break
    obs, next_obs = chain[0].obs.copy(), row.next_obs.copy()
    if goal is not None:
        obs[GOAL : GOAL_TAG + 1] = next_obs[GOAL : GOAL_TAG + 1] = goal
    masks = {"mask": chain[0].extras["mask"], "next_mask": row.extras["next_mask"]}
    ending = {"reward": total, "continues": not terminal, "steps": k + 1}
    return {"obs": obs, "next_obs": next_obs, "action": chain[0].action, **ending, **masks}


def check_batch(game, batch, ends, toll=False):
    """Returns how often each (row, place of the goal in its future) was drawn."""
    kept = range(max(0, len(game.rows) - game.buffer["capacity"]), len(game.rows))
    by_tag, drawn = {game.rows[number].obs[TAG]: number for number in kept}, Counter()
    for index, obs in enumerate(batch["obs"]):
        chain = game.future(by_tag[obs[TAG]])
        place = [row.next_obs[TAG] for row in chain].index(obs[GOAL_TAG]) if obs[GOAL_TAG] else None
        goal = None if place is None else chain[place].next_obs[:GOAL]
        for name, value in slow_sample(game, chain, goal, ends, toll).items():
            assert np.abs(batch[name][index] - np.float64(value)).max() <= 1e-5 * (name == "reward"), name
        drawn[by_tag[obs[TAG]], place] += 1
    return drawn


@pytest.mark.parametrize("seed", range(30))
def test_every_sample_is_what_the_task_would_have_given_under_its_goal(seed, played):
    rng, ends = np.random.default_rng(seed), ("declared", "undeclared", "never")[seed % 3]
    rules = {"ends": ends, "toll": ends != "undeclared" and seed % 2 == 0, "batched": seed % 4 < 2}
    rules["moving"] = ends == "never" and seed % 5 < 3
    game = played(
        EnvConfig(TRAIL, rules, n_envs=int(rng.integers(1, 4))),
        seed,
        scale=rng.choice([1.0, 0.25]),
        shift=rng.choice([0.0, 2.0]),
        capacity=int(rng.choice([1, 2, 5, 16, 31])),
        n_step=int(rng.choice([1, 2, 4])),
        per_config=PerConfig() if rng.random() < 0.3 else None,
    )
    for _ in range(12):
        game.play(int(rng.integers(1, 16)))
        if rng.random() < 0.15:
            game.cut()
        if rng.random() < 0.3:
            state, game.source = stored(game.source.state_dict()), game.empty()
            game.source.load_state_dict(state)
        # Without compute_terminated, it takes a success that ended, and none that went on.
        successes = [row.terminated for row in game.rows if row.next_obs[PLACE] == row.obs[GOAL]]
        known = ends == "declared" or (bool(successes) and all(successes))
        check_batch(game, game.sample(20), known, rules["toll"])
        game.source.update_priorities(rng.random(20))


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0])
def test_a_share_of_the_rows_get_any_step_of_their_future_with_equal_chance(share, played):
    game = played(EnvConfig(TRAIL, n_envs=2), share=share, capacity=13, n_step=1)
    game.play(45)
    drawn, chances = check_batch(game, game.sample(2000), ends=True), {}
    for number in range(45 - 13, 45):
        length = len(game.future(number))
        chances |= {(number, None): 1 - share} | {(number, k): share / length for k in range(length)}
    chances = {pair: chance for pair, chance in chances.items() if chance}
    assert set(drawn) == set(chances)
    assert chisquare([drawn[pair] for pair in chances], [2000 / 13 * p for p in chances.values()])[1] > 1e-3


def test_a_state_without_contents_forgets_the_rows_and_keeps_how_the_task_ends(played):
    game = played(EnvConfig(TRAIL, {"ends": "undeclared"}), capacity=16, n_step=2)
    game.play(150)
    state, game.source, game.rows = stored(game.source.state_dict(contents=False)), game.empty(), []
    game.source.load_state_dict(state)
    game.play(2)
    assert len(game.source) == 2
    check_batch(game, game.sample(30), ends=True)


@pytest.mark.parametrize("form", ["binary", "categories", "number", "bytes", "image"])
def test_a_goal_of_any_space_is_shown_as_the_environment_would_show_it(form, played):
    def scaled(spaces):
        return spaces.replace(image_leaves=[0, 1] if form == "image" else [])

    game = played(EnvConfig(BITS, {"form": form}), share=1.0, spaces=scaled, capacity=1, n_step=1)
    game.play(1)
    batch, reached = game.sample(3), game.rows[0].goal.achieved
    expected = game.spaces.encode_obs({"achieved_goal": reached, "desired_goal": reached})
    half = len(expected) // 2
    np.testing.assert_array_equal(expected[:half], game.rows[0].next_obs[:half])
    np.testing.assert_array_equal(batch["next_obs"], [expected] * 3)
    np.testing.assert_array_equal(batch["obs"], [[*game.rows[0].obs[:half], *expected[half:]]] * 3)
    assert not batch["reward"].any() and not batch["continues"].any()


def test_parking_ends_on_reaching_the_new_goal_and_a_crash_stays_a_crash(played, caplog):
    task = {"config": {"vehicles_count": 20}}  # a full car park, for early crashes
    game = played(EnvConfig("parking-v0", task), share=1.0, capacity=200, n_step=1)
    while not (game.rows and game.rows[-1].terminated):
        game.play(1)
    batch = game.sample(1000)
    reached, goal = batch["next_obs"][:, :6], batch["next_obs"][:, 6:12]
    distance = np.sqrt(np.abs(reached - goal) @ [1, 0.3, 0, 0, 0.02, 0.02])
    crashed = (reached == game.rows[-1].next_obs[:6]).all(axis=1)
    np.testing.assert_allclose(batch["reward"], -distance - 5 * crashed, atol=1e-3)
    np.testing.assert_array_equal(batch["continues"], (distance >= 0.12) & ~crashed)
    assert crashed.any() and batch["continues"].any() and ((distance > 0) & (distance < 0.12)).any()
    assert not caplog.messages


@pytest.mark.parametrize(
    ("env", "width", "near", "miss", "ends"),
    [
        (EnvConfig("FetchReach-v4"), 3, 0.05, -1, False),
        (EnvConfig("PointMaze_UMaze-v3", {"continuing_task": False}), 2, 0.45, 0, True),
    ],
    ids=["fetch", "maze"],
)
def test_the_robotics_tasks_keep_their_own_rules(env, width, near, miss, ends, played):
    game = played(env, share=1.0, capacity=200, n_step=1)
    game.play(200)
    batch = game.sample(300)
    reached = (
        np.linalg.norm(batch["next_obs"][:, :width] - batch["obs"][:, width : 2 * width], axis=1) <= near
    )
    assert 0 < reached.mean() < 1
    np.testing.assert_array_equal(batch["reward"], miss + reached)
    np.testing.assert_array_equal(batch["continues"], ~(reached & ends))
