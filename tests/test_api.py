import json
import subprocess
import sys

import pytest
import pytorch_lightning as pl

import border_hydra
from border_hydra.commands.main import main
from tests.training.tiny import DQN, FAULTY, SAC, UNSCALED, overrides, summary, train, weights


def test_the_policy_and_environment_of_a_run_give_its_evaluation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = border_hydra.train(overrides(*SAC, "evaluation.seed=5"))
    assert result.run_dir.is_relative_to(tmp_path / "outputs")
    for which, expected in (("best", result.best_eval_return), ("last", result.score)):
        policy, env = border_hydra.load_policy(result.run_dir, which), border_hydra.make_env(result.run_dir)
        obs, total, done = env.reset(seed=5)[0], 0.0, False
        while not done:
            obs, reward, _, done, _ = env.step(policy(obs))
            total += reward
        assert total == pytest.approx(expected, rel=1e-5)


def test_train_raises_for_bad_input_and_for_a_failed_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(border_hydra.InputError, match="continuous"):
        border_hydra.train(overrides(*DQN, "agent=awac"))
    assert list(tmp_path.glob("outputs/*/*")) == []
    with pytest.raises(RuntimeError, match="the simulator broke"):
        border_hydra.train(overrides(*FAULTY, "+env.kwargs.fault=raise", "hydra.run.dir=here"))
    assert summary(tmp_path / "here")["status"] == "failed"


class FailFirstSeed(pl.Callback):
    def on_opt_end(self, trainer, agent):
        if agent.loop.opt_steps == 1:
            agent.loop.members[0].fail(RuntimeError("unlucky"))


def test_train_returns_while_any_seed_finishes_even_without_a_score(tmp_path):
    given = ("n_seeds=2", "evaluation.episodes=0", "trainer.max_opts=2", f"hydra.run.dir={tmp_path}")
    result = border_hydra.train(overrides(*DQN, *given, f"callbacks.x._target_={__name__}.FailFirstSeed"))
    assert [member.status for member in result.members] == ["failed", "finished"]


def test_number_keys_in_an_environments_arguments_stay_numbers(tmp_path):
    given = (*FAULTY, "env.kwargs.fault={1:2}", "trainer.max_opts=1", f"hydra.run.dir={tmp_path}")
    border_hydra.train(overrides(*given))
    assert border_hydra.make_env(tmp_path).unwrapped.fault == {1: 2}


def test_a_run_can_start_from_anothers_weights(tmp_path):
    train(tmp_path / "first", *SAC)
    frozen = ("optimizer.lr=0", "critic.tau=0", "seed=9", *UNSCALED)  # which keeps the statistics
    train(tmp_path / "second", *SAC, f"init.run={tmp_path / 'first'}", *frozen)
    assert weights(tmp_path / "second") == weights(tmp_path / "first")
    with pytest.raises(border_hydra.InputError, match=r"init\.run=.* other spaces"):
        train(tmp_path / "third", *DQN, f"init.run={tmp_path / 'first'}")


def test_eval_repeats_the_runs_own_evaluation_from_its_seed(tmp_path, capsys):
    result = train(tmp_path, *SAC, "evaluation.episodes=3")
    capsys.readouterr()
    assert main(["eval", str(tmp_path), "--weights", "last", "--json", "--seed", "1000000"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert set(printed) == {"return_mean", "return_std", "returns"}
    assert len(printed["returns"]) == 3
    assert printed["return_mean"] == pytest.approx(result.score)
    assert main(["eval", str(tmp_path / "missing")]) == 2
    assert main(["eval", str(tmp_path), "--episodes", "0"]) == 2


def test_eval_and_training_record_videos(tmp_path):
    imageio = pytest.importorskip("imageio.v2")
    train(tmp_path, *SAC, "trainer.max_opts=2", "env.max_episode_steps=4", "evaluation.video=true")
    assert main(["eval", str(tmp_path), "--video"]) == 0
    for name in ("eval-best.mp4", "opt-2_env-11.mp4"):
        with imageio.get_reader(tmp_path / "videos" / name) as video:
            assert video.count_frames() >= 4


@pytest.mark.slow
def test_the_console_shows_plain_progress_and_what_to_type_next(tmp_path):
    given = overrides(*DQN, "hydra.run.dir=my run")
    command = [sys.executable, "-m", "border_hydra", *given]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    start, progress = done.stderr.splitlines()  # and nothing from Lightning
    assert start == "Training dqn on CartPole-v1 (cpu, eager) in 'my run'"
    assert progress.startswith("opt 40/40, ")
    assert "eval return" in progress
    assert "border-hydra eval 'my run'" in done.stdout
