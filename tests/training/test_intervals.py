import numpy as np
import pytest
import pytorch_lightning as pl

from border_hydra.config.compose.composer import compose
from border_hydra.config.resolve import resolve
from border_hydra.runs import checkpoints
from tests.training import tiny
from tests.training.tiny import DQN, SAC, rows, steps, train


class Spy(pl.Callback):
    seen = None

    def on_train_start(self, trainer, agent):
        Spy.seen = {"batches": 0, "opts": [], "losses": [], "stored": [], "critics": []}

    def on_train_batch_end(self, trainer, agent, *_):
        Spy.seen["batches"] += 1

    def on_opt_end(self, trainer, agent):
        pack = agent.loop
        Spy.seen["opts"].append((pack.opt_steps, pack.env_steps))
        Spy.seen["losses"].append(pack.engine.metrics()[0])
        Spy.seen["stored"].append(len(pack.members[0].buffer))
        target = agent.targets()[0]
        Spy.seen["critics"].append(
            [side[0].detach().numpy().copy() for side in (target.online, target.target)]
        )


class StopEarly(pl.Callback):
    def __init__(self, at):
        self.at = at

    def on_opt_end(self, trainer, agent):
        trainer.should_stop = agent.loop.opt_steps == self.at


SPY = f"+callbacks.spy._target_={__name__}.Spy"


@pytest.mark.parametrize(("updates_per_opt", "n_envs"), [(1, 1), (3, 1), (2, 3)])
def test_each_interval_fires_at_its_opts_and_env_steps(tmp_path, updates_per_opt, n_envs):
    result = train(
        tmp_path,
        *DQN,
        SPY,
        f"agent.n_updates_per_opt={updates_per_opt}",
        f"env.n_envs={n_envs}",
        "buffer.capacity=999",
        "trainer.warmup_period=100",
        "trainer.opt_interval=4",
        "trainer.max_opts=50",
        "trainer.eval_interval=20",
        "trainer.save_interval=15",
        "trainer.record_agent_info_interval=7",
        "trainer.record_compute_cost_interval=25",
        "trainer.flush_record_interval=10",
        "checkpoint.keep=9",
    )
    assert (result.opt_steps, result.env_steps) == (50, 296)
    assert Spy.seen["opts"] == list(zip(range(1, 51), range(100, 297, 4), strict=True))
    assert Spy.seen["stored"] == list(range(100, 297, 4))
    assert Spy.seen["batches"] == 50 * updates_per_opt
    assert steps(tmp_path, "eval/return") == [(20, 176), (40, 256), (50, 296)]
    assert steps(tmp_path, "time/opt_ms/mean") == [(30, 216), (50, 296)]
    saved = [(15, 156), (30, 216), (45, 276), (50, 296)]
    assert checkpoints.positions(tmp_path) == [(opts * updates_per_opt, env) for opts, env in saved]

    loss = next(name for name in Spy.seen["losses"][0] if name.startswith("loss_"))
    recorded_at = {10: [7], 20: [14], 30: [21, 28], 40: [35], 50: [42, 49]}
    flushes = rows(tmp_path, f"{loss}/mean")
    assert [row["opt_steps"] for row in flushes] == list(recorded_at)
    for row in flushes:
        values = [Spy.seen["losses"][opt - 1][loss] for opt in recorded_at[row["opt_steps"]]]
        for name in ("min", "max", "mean", "median"):
            assert row[f"{loss}/{name}"] == pytest.approx(getattr(np, name)(values))


def test_the_env_step_budget_and_grid_hold_between_opts(tmp_path):
    given = (*DQN, "trainer.max_opts=null", "trainer.eval_interval=0", "trainer.opt_interval=8")
    given += ("trainer.max_env_steps=70", "trainer.eval_env_interval=20")
    result = train(tmp_path, *given)
    # Opts run at env steps 16, 24, … 64. The one at 40 comes before that step's evaluation.
    assert steps(tmp_path, "eval/return") == [(1, 20), (4, 40), (6, 60), (7, 70)]
    assert (result.opt_steps, result.env_steps) == (7, 70)
    assert resolve(compose(tiny.overrides(*given))).planned_opts == 7


def test_records_are_flushed_at_the_end_and_the_last_evaluation_is_not_repeated(tmp_path):
    result = train(tmp_path, *DQN, "trainer.max_opts=30", "trainer.flush_record_interval=null")
    assert steps(tmp_path, "time/opt_ms/mean") == [(30, 39)]
    returns = [row["eval/return"] for row in rows(tmp_path, "eval/return")]
    assert len(returns) == 2
    assert (result.score, result.best_eval_return) == (returns[-1], max(returns))


def test_episodes_are_recorded_at_the_env_step_that_ends_them(tmp_path):
    train(tmp_path, *SAC, "trainer.max_opts=45")
    assert [(r["env_steps"], r["episode/length"]) for r in rows(tmp_path, "episode/return")] == [
        (25, 25),
        (50, 25),
    ]


def test_on_opt_end_sees_the_soft_update_of_its_own_opt(tmp_path):
    train(tmp_path, *SAC, SPY, "critic.tau=0.25", "trainer.max_opts=3")
    (_, before), (online, after) = Spy.seen["critics"][1:]
    assert not np.allclose(before, after)
    np.testing.assert_allclose(after, 0.25 * online + 0.75 * before, atol=1e-7)


def test_a_users_callback_can_end_the_run(tmp_path):
    result = train(tmp_path, *DQN, f"+callbacks.stop._target_={__name__}.StopEarly", "+callbacks.stop.at=7")
    assert (result.status, result.opt_steps) == ("finished", 7)
    assert steps(tmp_path, "eval/return") == [(7, 16)]


def test_without_evaluation_there_is_no_score(tmp_path):
    result = train(tmp_path, *DQN, "evaluation.episodes=0")
    assert (result.status, result.score) == ("finished", None)
    assert rows(tmp_path, "eval/return") == []


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn", "iqn", "sac", "awac", "iql"])
def test_every_value_learner_runs_online_offline_and_offline_then_online(tmp_path, agent):
    discrete = agent in ("dqn", "iqn")
    rng = np.random.default_rng(0)
    np.savez(
        tmp_path / "data.npz",
        observations=rng.uniform(-0.2, 0.2, (40, 4 if discrete else 3)),
        actions=rng.integers(2, size=40) if discrete else rng.uniform(-2, 2, (40, 1)),
        rewards=np.ones(40),
        terminals=np.arange(40) % 10 == 9,
    )
    given = (f"agent={agent}", (DQN if discrete else SAC)[1], SPY, "trainer.max_opts=3")
    offline = (*given, f"dataset.source={tmp_path / 'data.npz'}")
    for name, own, stored in [
        ("online", given, [10, 11, 12]),
        ("offline", offline, [40, 40, 40]),
        ("both", (*offline, "dataset.online=true", f"init.run={tmp_path / 'offline'}"), [50, 51, 52]),
    ]:
        assert train(tmp_path / name, *own).status == "finished"
        assert Spy.seen["stored"] == stored
