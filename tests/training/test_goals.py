"""Whole runs with `buffer=her`."""

import gymnasium as gym
import numpy as np
import pytest

import border_hydra
from border_hydra.commands.main import main
from border_hydra.errors import InputError
from border_hydra.jobs.train import resume_run
from tests.agents import declared
from tests.envs.goal_tasks import BITS, TRAIL, Trail, wrapped
from tests.training import tiny
from tests.training.tiny import PPO, interrupted_and_resumed, outcome, overrides, rows, train, weights

HER = ("buffer=her", "agent=dqn", f"env.id={TRAIL}")
SHORT = ("trainer.max_opts=12", "trainer.eval_interval=6", "buffer.capacity=16")
NORMALIZED = ("env.normalize_obs=true", "env.normalize_reward=true")


@pytest.mark.slow
@pytest.mark.parametrize(("buffer", "least", "most"), [("her", 0.8, 1.0), ("uniform", 0.0, 0.2)])
def test_flipping_bits_is_learned_with_hindsight_and_not_without(buffer, least, most, tmp_path):
    task = (f"env.id={BITS}", "env.kwargs.n=10", "env.n_envs=8", "evaluation.episodes=32")
    agent = ("agent=dqn", "network.units=[64]", "agent.batch_size=128", "optimizer.lr=0.01")
    agent += ("agent.discount_factor=0.8", "agent.tau=0.1", "agent.soft_update_interval=1")
    agent += ("agent.explorer=epsilon_greedy", "agent.explorer.final_step=3000")
    budget = ("trainer.max_opts=700", "trainer.opt_interval=8", "trainer.warmup_period=400")
    rarely = [f"trainer.{name}_interval=700" for name in ("eval", "record_agent_info", "flush_record")]
    train(tmp_path, f"buffer={buffer}", "buffer.capacity=10000", *task, *agent, *budget, *rarely)
    assert least <= rows(tmp_path, "eval/is_success")[-1]["eval/is_success"] <= most


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        ("env.n_envs=3", "buffer.n_step=3", "env.kwargs.toll=true", "n_seeds=2", *NORMALIZED),
        ("agent=iqn", "env.kwargs.ends=undeclared", "buffer.per_config.alpha=0.5"),
        ("agent=sac", f"env.id={BITS}", "env.kwargs.form=number", "env.n_envs=3"),
        ("agent=awac", "env.id=FetchReach-v4", "env.max_episode_steps=5", "env.exclusive=true"),
        ("agent=iql", "env.id=PointMaze_UMaze-v3", "env.max_episode_steps=5"),
        ("agent=sac", "env.id=parking-v0", "env.max_episode_steps=4"),
        (f"env.id={BITS}", "env.kwargs.form=image", "network.image_features=4"),
    ],
    ids=["pack", "priorities", "discrete-sac", "fetch", "maze", "parking", "images"],
)
def test_it_resumes_exactly(given, tmp_path):
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 4)], *HER, *SHORT, *given)
    assert cut == whole and not whole[0]["summary"]["inexact_resumes"]


def test_workers_relabel_as_this_process_does(tmp_path):
    for vector in ("sync", "subprocess"):
        train(tmp_path / vector, *HER, *SHORT, "env.n_envs=2", "env.kwargs.toll=true", f"env.vector={vector}")
    assert outcome(tmp_path / "sync") == outcome(tmp_path / "subprocess")


def test_a_reward_written_for_one_info_or_many_is_given_one(tmp_path):
    for name, wrappers in ("plain", "env.wrappers=[]"), ("many", wrapped("ForManyInfos")):
        train(tmp_path / name, *HER, *SHORT, "env.kwargs.toll=true", wrappers)
    assert outcome(tmp_path / "plain") == outcome(tmp_path / "many")


def test_a_member_of_a_pack_learns_as_it_would_in_other_company(tmp_path):
    given = (*HER, *SHORT, "buffer.n_step=2", "env.kwargs.ends=undeclared", *NORMALIZED)
    train(tmp_path / "two", *given, "seed=1", "n_seeds=2")
    train(tmp_path / "three", *given, "n_seeds=3")
    assert outcome(tmp_path / "two/seed-2") == outcome(tmp_path / "three/seed-2")


def test_a_rerun_can_switch_it_off_and_on(tmp_path):
    train(tmp_path / "first", *HER, *SHORT)
    for before, buffer in ("first", "uniform"), ("uniform", "her"):
        folder = f"hydra.run.dir={tmp_path / buffer}"
        assert main(["rerun", str(tmp_path / before), f"buffer={buffer}", folder, "--trust"]) == 0
    assert weights(tmp_path / "first") == weights(tmp_path / "her") != weights(tmp_path / "uniform")


def test_a_checkpoint_without_the_buffer_goes_on(tmp_path):
    train(tmp_path, *HER, *SHORT, "env.n_envs=3", "checkpoint.buffer=false")
    assert resume_run(tmp_path, ["trainer.max_opts=20"], trust=True).status == "finished"


def test_running_statistics_cover_the_relabelled_goals(tmp_path):
    train(tmp_path, *HER, *SHORT, "trainer.warmup_period=500", "env.normalize_obs=true")
    scaling = border_hydra.load_policy(tmp_path, "last", trust=True).agent.scaling
    # A goal's tag is 0 in the task's own goals, and uniform from 0 to 1 in the 80% that are relabelled.
    assert float(scaling.obs_mean[3]) == pytest.approx(0.4, abs=0.04)
    assert float(scaling.obs_scale[3] ** 2) == pytest.approx(0.8 / 3 - 0.4**2, abs=0.02)


def test_the_users_own_instance_is_left_as_it_was(tmp_path):
    env = gym.wrappers.TimeLimit(inner := Trail(), 5)
    given = overrides(
        "buffer=her", "agent=dqn", *SHORT, "env.max_episode_steps=null", f"hydra.run.dir={tmp_path}"
    )
    assert border_hydra.train(given, env=env).status == "finished"
    assert env.env is inner


def test_a_wrapper_that_changes_rewards_may_say_how(tmp_path, caplog):
    assert (
        train(tmp_path, *HER, *SHORT, "trainer.warmup_period=99", wrapped("DeclaredBonus")).status
        == "finished"
    )
    assert any("The difference is kept under every goal" in message for message in caplog.messages)  # a crash


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["env.id=CartPole-v1"], r"achieved_goal and desired_goal, but CartPole-v1 has Box\(4,\)"),
        ([wrapped("gymnasium.wrappers.FlattenObservation")], "without a wrapper that flattens it"),
        (["agent=sac", "env.id=FrankaKitchen-v1"], "to be one array each"),
        (["dataset.source=demo/data-v0"], "dataset.online=true, or buffer=uniform"),
        (["env.action_repeat=2"], "env.action_repeat=2 sums"),
        ([*PPO, f"env.id={TRAIL}"], "learns from rollouts, not replay"),
        ([wrapped("gymnasium.wrappers.NormalizeReward")], "NormalizeReward changes the rewards"),
        ([wrapped("Bonus")], "her: Bonus changes the rewards .* a compute_reward of its own"),
        ([wrapped("Centred")], "her: Centred changes the goals"),
        (
            [wrapped("Reads", key="is_success")],
            r"info\['is_success'\], which holds for the episode's own goal",
        ),
        ([wrapped("Reads", key="name")], r"info\['name'\], a str, which replay cannot keep"),
        ([wrapped("Stateful")], "answers otherwise when it is asked again"),
        (["agent=sac", "env.id=AntMaze_Open-v3"], "draws random numbers"),  # it moves its goal
        (["buffer.her_config.share=1.5"], "buffer.her_config.share=1.5"),
    ],
)
def test_what_cannot_be_relabelled_is_refused_before_anything_is_written(given, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", *HER, *given)
    assert not (tmp_path / "run").exists()


def test_a_task_without_compute_reward_is_refused(tmp_path, monkeypatch):
    monkeypatch.delattr(Trail, "compute_reward")
    with pytest.raises(InputError, match="needs the method compute_reward"):
        train(tmp_path, *HER)


@pytest.mark.parametrize("name", ["following", "storing", "remembering"])
def test_an_agent_that_keeps_more_than_the_transition_is_refused(name, tmp_path):
    task = ("env.id=FetchReach-v4", "buffer=her")
    with pytest.raises(InputError, match="which buffer=her cannot recompute"):
        train(tmp_path, *declared.overrides(name), *task)


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        (wrapped("Endless"), "is true at a step that did not terminate"),
        (wrapped("Reads", key="toll", at=1), "for some goals and not for others"),
        (wrapped("Reads", key="ragged"), "whose shape changed"),
        (wrapped("Breaks"), "compute_reward of .* gave nan"),
    ],
)
def test_a_fault_that_shows_later_ends_the_run_with_its_cause(wrapper, message, tmp_path):
    with pytest.raises(InputError, match=message):  # the first steps may show it
        result = train(tmp_path, *HER, "trainer.warmup_period=100", "buffer.capacity=100", wrapper)
        assert result.status == "failed"
        raise InputError(result.error)


def test_a_reward_that_takes_only_batches_trains_as_one_that_takes_pairs(tmp_path, monkeypatch):
    train(tmp_path / "pairs", *HER, *SHORT)
    for_pair = Trail.compute_reward

    class ForBatches(gym.Wrapper):
        def compute_reward(self, achieved, desired, infos):
            assert isinstance(infos, np.ndarray)
            return np.array(
                [for_pair(self.unwrapped, *row) for row in zip(achieved, desired, infos, strict=True)]
            )

    monkeypatch.setitem(globals(), "ForBatches", ForBatches)
    train(tmp_path / "batches", *HER, *SHORT, f"env.wrappers=[{{_target_:{__name__}.ForBatches}}]")
    assert outcome(tmp_path / "batches")["last"] == outcome(tmp_path / "pairs")["last"]


@pytest.mark.parametrize("form", ["binary", "number"])
def test_a_datasets_rows_are_relabelled_from_their_own_future(tmp_path, form):
    task = ("agent=dqn", f"env.id={BITS}", f"env.kwargs.form={form}")
    tiny.train(tmp_path / "teacher", *task)
    assert (
        main(
            [
                "collect",
                f"{tmp_path}/teacher",
                f"--out={tmp_path}/data",
                "--steps=200",
                "--epsilon=1",
                "--trust",
            ]
        )
        == 0
    )
    given = (*task, "buffer=her", f"dataset.source={tmp_path}/data", "dataset.online=true")
    with border_hydra.build(tiny.overrides(*given, f"hydra.run.dir={tmp_path}/run")) as run:
        run.trainer().fit(run.module, run.loader)
        (member,) = run.module.loop.members
        batch = {name: field.zeros(400) for name, field in member.spec.fields(run.module.spaces).items()}
        member.buffer.sample_into(batch, 0)
    achieved, goal = np.split(batch["next_obs"], 2, axis=1)
    reached = (achieved == goal).all(axis=1)
    assert (batch["reward"] == reached - 1).all() and (batch["continues"] == ~reached).all()
    assert reached.mean() > 0.3  # of the random player's own goals, under a tenth are reached
    cut, whole = tiny.interrupted_and_resumed(tmp_path, [("update", 20)], *given)
    assert cut == whole
