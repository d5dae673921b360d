"""However a block of steps is split on its way into the buffer, the run is the same."""

import pytest
import pytorch_lightning as pl

from tests.training.tiny import DQN, PPO, outcome, steps, train


class Watching(pl.Callback):
    seen = None

    def on_idle_env_step(self, trainer, agent):
        Watching.seen.append(agent.loop.env_steps)


@pytest.mark.parametrize(
    "given",
    [
        (*DQN, "env.n_envs=7", "trainer.opt_interval=5", "buffer.n_step=3", "buffer=prioritized"),
        (*PPO, "env.n_envs=160", "trainer.opt_interval=1600", "agent.batch_size=800"),
    ],
    ids=["replay", "rollout"],
)
def test_whole_blocks_give_what_single_steps_do(given, tmp_path, monkeypatch):
    monkeypatch.setattr(Watching, "seen", [])
    budget, interval = (203, 5) if given[0] == "agent=dqn" else (3333, 1600)
    grid = budget // 3
    given = (*given, "trainer.max_opts=null", f"trainer.max_env_steps={budget}")
    given += ("trainer.eval_interval=null", f"trainer.eval_env_interval={grid}")
    train(tmp_path / "blocks", *given)
    train(tmp_path / "single", *given, f"+callbacks.watch._target_={__name__}.Watching")
    assert outcome(tmp_path / "blocks") == outcome(tmp_path / "single")
    assert Watching.seen == [step for step in range(1, budget + 1) if step % interval or step < 10]
    evaluated = [step for _, step in steps(tmp_path / "blocks", "eval/return")]
    assert evaluated == sorted({grid, 2 * grid, 3 * grid, budget})


def test_an_episode_is_recorded_at_the_env_step_that_ended_it(tmp_path):
    train(
        tmp_path,
        *DQN,
        "env.n_envs=3",
        "env.max_episode_steps=4",
        "trainer.opt_interval=6",
        "trainer.max_opts=3",
    )
    assert [step for _, step in steps(tmp_path, "episode/return")] == [10, 11, 12, 22, 23, 24]
