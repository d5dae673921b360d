"""`schedules.*`, and the discount's reach."""

import math
import re

import gymnasium as gym
import numpy as np
import pytest
import pytorch_lightning as pl

import border_hydra
from border_hydra.errors import InputError
from tests.sweeps.helpers import sweep
from tests.training import tiny


class Steady(gym.Env):
    """Pays 1 at every step, for ever."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.float32([1]), {}

    def step(self, action):
        return np.float32([1]), 1.0, False, False, {}


gym.register("Steady-v0", Steady)
SEEN = {}
RECIPE = ("experiment=sac_efficient", *tiny.SAC)


class Watch(pl.Callback):
    def __init__(self, name):
        self.name = name

    def on_opt_end(self, trainer, agent):
        SEEN.setdefault(agent.loop.opt_steps, []).append(agent.get_buffer(self.name).item())


def watched(folder, name, *given, by="Watch"):
    SEEN.clear()
    tiny.train(folder, *given, f"callbacks.watch={{_target_:{__name__}.{by},name:{name}}}")
    return SEEN


@pytest.mark.parametrize(
    ("kind", "at_a_quarter"),
    [
        ("linear", 0.65),
        ("cosine", 0.2 + 0.6 * (1 + math.cos(math.pi / 4)) / 2),
        ("exponential", 0.8 / 2**0.5),
    ],
)
def test_a_scalar_follows_its_schedule_in_every_member(tmp_path, kind, at_a_quarter):
    schedule = f"schedules.critic.tau={{kind:{kind},to:0.2,over:0.5}}"
    seen = watched(tmp_path, "critic.tau", *tiny.SAC, "critic.tau=0.8", schedule, "n_seeds=2")
    assert seen[5] == pytest.approx([at_a_quarter] * 2)
    assert seen[20] == seen[40] == pytest.approx([0.2] * 2)
    (*_, last) = tiny.rows(tmp_path / "seed-1", "schedules/critic.tau")
    assert last["schedules/critic.tau"] == pytest.approx(0.2)


class WatchFromTheStart(Watch):
    def on_train_start(self, trainer, agent):
        self.on_opt_end(trainer, agent)


def test_a_schedule_with_a_start_begins_there_and_ends_at_the_configured_value(tmp_path):
    given = (*tiny.SAC, "critic.tau=0.2", "schedules.critic.tau={start:0.8,over:0.5}", "n_seeds=2")
    seen = watched(tmp_path, "critic.tau", *given, by="WatchFromTheStart")
    for opt, expected in {0: 0.8, 5: 0.65, 20: 0.2, 40: 0.2}.items():
        assert seen[opt] == pytest.approx([expected] * 2)


@pytest.mark.parametrize(("gamma", "first"), [(0.9, 0.9), (0.99, 0.975)])
def test_the_recipe_never_looks_further_ahead_than_the_discount_that_was_given(
    tmp_path, caplog, gamma, first
):
    given = (*RECIPE, f"agent.gamma={gamma}", "agent.policy_delay=1", "trainer.max_opts=5")
    seen = watched(tmp_path, "gamma", *given, by="WatchFromTheStart")
    assert seen[0] + seen[5] == pytest.approx([first, gamma])
    assert ("agent.gamma moves from 0.975 to its value over 60% of" in caplog.text) == (first != gamma)
    assert ("rise_only is set" in caplog.text) == (first == gamma)


def test_the_keys_that_a_refusal_offers_can_be_scheduled(tmp_path):
    with pytest.raises(InputError, match="It can change") as refusal:
        tiny.train(tmp_path / "refused", *tiny.SAC, "schedules.agent.batch_size.to=4")
    keys = re.findall(r"(?:agent|actor|critic)\.[\w.]*\w", str(refusal.value).partition("It can change")[2])
    assert {"agent.gamma", "critic.tau"} <= set(keys)
    tiny.train(tmp_path / "run", *tiny.SAC, *(f"schedules.{key}.start=0.25" for key in keys))
    assert all(tiny.rows(tmp_path / "run", f"schedules/{key}") for key in keys)


@pytest.mark.parametrize("more", [(), ("n_seeds=2",)])
def test_a_scheduled_discount_reaches_n_step_returns_and_the_rewards_scale(tmp_path, more):
    given = ("env.id=Steady-v0", "agent.tau=0.2", "agent.soft_update_interval=1", "optimizer.lr=1e-2")
    given += ("trainer.max_opts=400", "trainer.eval_interval=null", "buffer.n_step=3", *more)
    tiny.train(tmp_path, *given, "schedules.agent.discount_factor={to:0.5,over:0.001}")
    policy = border_hydra.load_policy(tmp_path / "seed-1" if more else tmp_path, "last")
    assert policy.q_values(np.float32([1])).max() == pytest.approx(1 / (1 - 0.5), abs=0.1)
    assert policy.agent.scaling.return_mean == pytest.approx(2, abs=0.1)  # 12 with the first discount


@pytest.mark.slow
def test_a_sweep_over_a_schedules_end_is_one_pack_whose_members_learn_as_they_would_alone(tmp_path):
    given, key = (
        (*tiny.DQN, "buffer.n_step=3", "agent.discount_factor=0.8"),
        "schedules.agent.discount_factor.to",
    )
    packed = ("hydra/launcher=packed", "hydra.launcher.n_jobs=1")
    assert sweep(tmp_path / "sweep", *tiny.overrides(*given), f"{key}=0,0.8,0.9", *packed) == 0
    runs = [tmp_path / "sweep" / str(number) for number in range(3)]
    assert [tiny.summary(run)["pack"]["size"] for run in runs] == [3] * 3
    tiny.train(tmp_path / "alone", *given, f"{key}=0.9")
    *packed, alone = (border_hydra.load_policy(run, "last") for run in (*runs, tmp_path / "alone"))
    assert [policy.agent.gamma.item() for policy in packed] == pytest.approx([0, 0.8, 0.9])
    obs = np.zeros(4, "float32")
    assert packed[2].q_values(obs) == pytest.approx(alone.q_values(obs), abs=1e-3)
    assert packed[1].q_values(obs) != pytest.approx(alone.q_values(obs), abs=1e-3)


def test_a_scalar_that_the_loss_would_not_read_has_no_schedule(tmp_path):
    with pytest.raises(InputError, match="no value to start from"):
        tiny.train(tmp_path, "agent=sac", "schedules.agent.ent_coef_mode.target_entropy.to=0.1")


@pytest.mark.parametrize("end", ["to", "start"])
def test_a_scheduled_pack_resumes_exactly(tmp_path, end):
    given = (*tiny.DQN, "n_seeds=2", "buffer.n_step=3", f"schedules.agent.discount_factor.{end}=0.6")
    cut, whole = tiny.interrupted_and_resumed(tmp_path, [("update", 17)], *given)
    assert cut == whole


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("schedules.agent.tau=0.5", r"as in schedules\.agent\.tau\.to=0\.5"),
        ("schedules.agent.tua.to=0.5", "Did you mean agent.tau"),
        ("schedules.agent.discount_factor.to=2", "at most 1"),
        ("schedules.agent.batch_size.to=4", "nothing that this agent can change"),
        ("schedules.agent.clip_reward.to=1", "no value to start from"),
        ("schedules.agent.clip_reward.start=1", "no value to end at"),
        ("schedules.agent.tau.over=0.5", "either `to` or `start`"),
        ("schedules.agent.tau={start:0.1,to:0.5}", "either `to` or `start`"),
        ("schedules.optimizer.lr.to=0", "optimizer.schedule"),
        ("schedules.agent.discount_factor={to:0,kind:exponential}", "cannot reach or pass 0"),
    ],
)
def test_a_schedule_that_could_not_be_followed_is_refused(tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        tiny.train(tmp_path / "run", *tiny.DQN, given)
    assert not (tmp_path / "run" / "config.yaml").exists()
