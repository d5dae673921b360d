"""Whole runs on batched environments and teams."""

import enum
import json
import logging
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch

import border_hydra
from border_hydra.commands.main import main
from border_hydra.config.resolve import resolve
from border_hydra.errors import InputError
from border_hydra.jobs.train import resume_run
from tests.envs.batched import corridors
from tests.envs.batched.corridors import CONVENTIONS, TEAM, as_overrides
from tests.training.tiny import DQN, PPO, SAC, composed, outcome, overrides, rows, summary, train

NATIVE, POOL = "env.vector=native", "env.vector=envpool"
SPREAD = "env._target_=mpe2.simple_spread_v4.parallel_env"
UNLIMITED = "env.max_episode_steps=null"
MEMORY = ("network.memory=gru", "network.memory_size=4", "agent.sequence_length=4")


class Noisy(corridors.IsaacLike):
    """Draws from the global generators, and seeds them, as Isaac Lab does. `noise` is a view of `state`."""

    def __init__(self, num_envs):
        super().__init__(num_envs)
        self.state = torch.zeros(num_envs, 2)
        self.noise = self.state[:, 0]

    def reset(self, *, seed=None, options=None):
        torch.manual_seed(seed)
        return super().reset()

    def step(self, actions):
        obs, reward, *rest = super().step(actions)
        self.state += torch.randn(self.num_envs, 2) + np.random.normal()
        return obs, reward + self.noise, *rest


class Weather(enum.Enum):
    CALM, STORMY = 0, 5


class Roundabout(corridors.IsaacLike):
    """Keeps its state in a space's generator, in an enum and in a list of views."""

    def __init__(self, num_envs):
        super().__init__(num_envs)
        self.gusts, self.wind = gym.spaces.Box(-1, 1, (num_envs, 2)), torch.zeros(num_envs, 2)
        self.weather, self.axes = Weather.CALM, list(self.wind.unbind(1))

    def reset(self, *, seed=None, options=None):
        self.gusts.seed(seed)
        return super().reset()

    def step(self, actions):
        obs, reward, *rest = super().step(actions)
        self.wind += torch.from_numpy(self.gusts.sample())
        if self.episodes.min() == 2:
            self.weather = Weather.STORMY
        return obs, reward + self.axes[1] + self.weather.value, *rest


def on(task, agent=("agent=dqn", "env.n_envs=3")):
    return [*(each for each in agent if not each.startswith("env.id")), *as_overrides(*task), UNLIMITED]


EXACT = {
    "native": [*DQN, NATIVE, "env.n_envs=3", "buffer.n_step=3"],
    "native-ppo-memory": [*PPO, NATIVE, *MEMORY],
    "many": [*DQN, NATIVE, "env.n_envs=17", "trainer.opt_interval=30"],
    "disabled-masks": on((CONVENTIONS["disabled"][0], {"mode": "Disabled", "masked": "info"})),
    "global-generators": on((f"{__name__}.Noisy", {})),
    "roundabout": on((f"{__name__}.Roundabout", {})),
    "team": on(TEAM, PPO),
    "spread": ["agent=dqn", SPREAD],
}


@pytest.mark.parametrize("case", EXACT)
def test_a_resume_is_exact_where_the_simulator_can_be_restored(case, tmp_path):
    train(tmp_path / "whole", *EXACT[case], "trainer.max_opts=20")
    train(tmp_path / "parts", *EXACT[case], "trainer.max_opts=11")
    resume_run(tmp_path / "parts", ["trainer.max_opts=20"], trust=True)
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


class HiddenView(corridors.IsaacLike):
    """Two of its attributes become one tensor only after some steps, which a rebuild would not repeat."""

    def step(self, actions):
        self.seen = self.cell if self.episodes.min() > 2 else self.cell.clone()
        return super().step(actions)


@pytest.mark.parametrize("given", [[*SAC, POOL, "env.n_envs=2"], on((f"{__name__}.HiddenView", {}))])
def test_otherwise_it_keeps_the_buffer_and_records_that_it_was_not_exact(given, tmp_path):
    train(tmp_path, *given, "trainer.max_opts=30")
    result = resume_run(tmp_path, ["trainer.max_opts=35"], trust=True)
    assert (result.opt_steps, result.env_steps) == (35, 44)  # no second warm-up
    (record,) = summary(tmp_path)["inexact_resumes"]
    assert record["opt_steps"] == 30 and "state cannot be restored" in record["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("case", ["team", "global-generators"])
def test_a_member_of_a_pack_trains_as_it_would_alone(case, tmp_path):
    train(tmp_path / "pack", *EXACT[case], "trainer.max_opts=5", "compile=true", "n_seeds=2")
    train(tmp_path / "alone", *EXACT[case], "trainer.max_opts=5", "compile=true", "seed=1")
    assert outcome(tmp_path / "pack" / "seed-1") == outcome(tmp_path / "alone")


@pytest.mark.parametrize("memory", [(), MEMORY])
def test_ppo_learns_nothing_from_a_row_that_only_resets(memory, tmp_path, monkeypatch):
    """Whatever action such a row holds, the run is the same."""
    from border_hydra.buffers.rollout import Rollout

    given, add = on(CONVENTIONS["careless"], (*PPO, *memory)), Rollout.add
    train(tmp_path / "plain", *given, "trainer.max_opts=3")

    def add_other_rows(self, steps):
        skipped = np.zeros(len(steps.copies), bool) if steps.valid is None else ~steps.valid
        changed.append(skipped.sum())
        obs = np.where(skipped[:, None], 0.5, steps.obs)
        add(self, steps._replace(action=steps.action ^ skipped, obs=obs, reward=steps.reward + 9 * skipped))

    changed = []
    monkeypatch.setattr(Rollout, "add", add_other_rows)
    train(tmp_path / "changed", *given, "trainer.max_opts=3")
    assert sum(changed) > 10
    assert outcome(tmp_path / "changed") == outcome(tmp_path / "plain")


def test_the_episodes_of_many_copies_are_one_record_for_each_32_steps(tmp_path):
    """Each copy takes four steps and then one that resets, so it ends 6 episodes in 32 steps and 8 in 40."""
    given = "env.n_envs=20", "env.max_episode_steps=4", "trainer.opt_interval=800", "trainer.max_opts=1"
    train(tmp_path, *DQN, NATIVE, *given)
    names = "env_steps", "episode/count", "episode/return", "episode/return_min", "episode/return_max"
    found = [tuple(row[name] for name in names) for row in rows(tmp_path, "episode/return")]
    assert found == [(640, 120, 4, 4, 4), (800, 40, 4, 4, 4)]


@pytest.mark.parametrize(
    ("n_envs", "interval", "batch_size"), [(1, 2048, 64), (8, 2048, 64), (3, 2112, 64), (1024, 32768, 1024)]
)
def test_ppos_rollout_and_minibatch_follow_the_copies(n_envs, interval, batch_size):
    config = resolve(composed(["agent=ppo", f"env.n_envs={n_envs}"]))
    assert (config.trainer.opt_interval, config.agent.batch_size) == (interval, batch_size)


def test_a_simulator_that_is_passed_from_python_keeps_its_copies_and_stays_open(tmp_path):
    envs = gym.make_vec("CartPole-v1", 5)
    given = "agent=ppo logger=none compile=false agent.n_epochs=1 trainer.max_opts=1 evaluation.episodes=7"
    result = border_hydra.train(f"{given} hydra.run.dir={tmp_path}", env=envs)
    assert (result.env_steps, envs.closed) == (2240, False)  # 448 steps of each


class OnlyOne(corridors.IsaacLike):
    """As with Isaac Lab, a process can build it once."""

    built = 0

    def __init__(self, num_envs):
        if OnlyOne.built:
            raise RuntimeError("A simulation context exists already.")
        OnlyOne.built += 1
        super().__init__(num_envs)


def test_a_simulator_of_which_only_one_can_exist_is_built_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(OnlyOne, "built", 0)
    with caplog.at_level(logging.INFO, "border_hydra"):
        result = train(tmp_path, *on((f"{__name__}.OnlyOne", {})))
    assert (result.status, len(rows(tmp_path, "eval/return"))) == ("finished", 3)
    assert "env.exclusive=true" in caplog.text


class OneBackend(corridors.IsaacLike):
    """All its instances count their steps in the same tensor."""

    counts = torch.zeros(3, dtype=torch.int64)

    def __init__(self):
        super().__init__(3)
        self.steps, self.drawn = self.counts, torch.rand(())

    def reset(self, **kwargs):
        self.episodes.zero_()
        return super().reset()

    def step(self, actions):
        obs, reward, *rest = super().step(torch.zeros_like(actions))
        return obs, reward + self.drawn, *rest


@pytest.mark.parametrize("given", [(), ("env.exclusive=true",)])
def test_instances_that_disturb_each_other_become_one_which_draws_from_the_seed(given, tmp_path):
    returns = []
    for number, seed in enumerate((0, 0, 1)):
        train(run := tmp_path / str(number), *on((f"{__name__}.OneBackend", {})), *given, f"seed={seed}")
        assert {row["episode/length"] for row in rows(run, "episode/length")} == {3}
        returns.append(rows(run, "episode/return")[0]["episode/return"])
    assert returns[0] == returns[1] != returns[2]


def limited(max_episode_steps=5):
    return gym.make("Pendulum-v1", max_episode_steps=max_episode_steps)


def test_a_rerun_takes_a_function_which_gets_the_time_limit(tmp_path):
    train(tmp_path / "first", *SAC, "trainer.max_opts=20")
    given = f"env._target_={__name__}.limited", f"hydra.run.dir={tmp_path}/second"
    assert main(["rerun", str(tmp_path / "first"), *given]) == 0
    assert {row["episode/length"] for row in rows(tmp_path / "second", "episode/length")} == {25}


gym.register("BatchedCorridor-v0", vector_entry_point=corridors.gymnasium)
gym.register("IsaacCorridor-v0", corridors.IsaacLike, disable_env_checker=True)


@pytest.mark.parametrize("name", ["BatchedCorridor-v0", "IsaacCorridor-v0"])
def test_an_id_with_no_single_implementation_needs_no_key(name, tmp_path):
    train(tmp_path, "agent=dqn", f"env.id={name}", "env.n_envs=2", UNLIMITED)
    assert {row["episode/length"] for row in rows(tmp_path, "episode/return")} == {2, 3}


@pytest.mark.parametrize("given", [[*DQN, NATIVE], [*DQN, POOL], ["agent=dqn", SPREAD]])
def test_eval_repeats_the_runs_own_evaluation(given, tmp_path, capsys):
    train(tmp_path, *given, "evaluation.episodes=3")
    capsys.readouterr()
    assert main(["eval", str(tmp_path), "--seed=1000000", "--weights=last", "--json", "--trust"]) == 0
    assert json.loads(capsys.readouterr().out)["return_mean"] == pytest.approx(
        summary(tmp_path)["eval_return"]
    )


@pytest.mark.slow
@pytest.mark.parametrize("given", [[*DQN, NATIVE], ["agent=dqn", SPREAD]])
def test_a_video_is_recorded(given, tmp_path):
    train(tmp_path, *given, "evaluation.video=true", "trainer.max_opts=1", "env.max_episode_steps=3")
    (video,) = (tmp_path / "videos").iterdir()
    assert video.stat().st_size > 1000


@pytest.mark.slow
def test_a_function_for_one_environment_runs_in_workers_too(tmp_path):
    given = on((f"{corridors.__name__}.single", {}), ("agent=dqn", "env.n_envs=2"))
    train(tmp_path / "here", *given)
    train(tmp_path / "workers", *given, "env.vector=subprocess")
    assert outcome(tmp_path / "workers") == outcome(tmp_path / "here")


def test_a_function_takes_the_place_of_a_presets_id():
    raw = composed(overrides("experiment=ppo_cartpole", SPREAD))
    assert raw["env"]["id"] == "mpe2.simple_spread_v4.parallel_env"


def test_hindsight_and_a_resume_on_another_simulator_are_refused(tmp_path):
    with pytest.raises(InputError, match="steps many as one"):
        train(tmp_path, *DQN, NATIVE, "buffer=her")
    train(tmp_path, *DQN, "trainer.max_opts=1")
    with pytest.raises(InputError, match=r"env\.vector cannot change"):
        resume_run(tmp_path, [NATIVE, "trainer.max_opts=2"])


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="dm_control does not install there")
def test_deepmind_control_trains_and_resumes_exactly(tmp_path):
    given = "agent=sac", "env.id=dm_control/cartpole-swingup-v0"
    train(tmp_path / "whole", *given)
    train(tmp_path / "parts", *given, "trainer.max_opts=22")
    resume_run(tmp_path / "parts", ["trainer.max_opts=40"])
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="dm_control does not install there")
def test_deepmind_control_leaves_the_programs_logging_alone(tmp_path):
    given = overrides("agent=sac", "env.id=dm_control/cartpole-swingup-v0", f"hydra.run.dir={tmp_path}")
    code = "import border_hydra, logging, sys; border_hydra.train(sys.argv[1:]); print(logging.root.handlers)"
    assert subprocess.check_output([sys.executable, "-c", code, *given], text=True).splitlines()[-1] == "[]"


class Groups(corridors.IsaacLike):
    single_observation_space = gym.spaces.Dict(policy=corridors.CELLS, critic=gym.spaces.Box(0, 9, (1,)))

    def _observe(self):
        return {"policy": super()._observe(), "critic": self.steps[:, None].float()}


def test_isaac_labs_critic_group_is_privileged_with_no_key_set(tmp_path):
    train(tmp_path, *on((f"{__name__}.Groups", {"final_obs": False}), PPO), "trainer.max_opts=2")
    policy = border_hydra.load_policy(tmp_path)
    assert policy.spaces.privileged == ("critic",) and policy({"policy": corridors.ONE_HOT[0]}) in (0, 1)


class Mixed(gym.Env):
    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Dict(gear=gym.spaces.Discrete(3, start=1), push=gym.spaces.Box(2, 4, (2,)))

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, float(self.action_space.contains(action)), True, False, {}


def mixed(num_envs):
    return gym.vector.SyncVectorEnv([Mixed] * num_envs)


def test_mixed_actions_reach_a_batched_environment_in_its_own_form(tmp_path):
    train(tmp_path, *on((f"{__name__}.mixed", {}), PPO), "trainer.max_opts=2")
    assert {row["episode/return"] for row in rows(tmp_path, "episode/return")} == {1}
