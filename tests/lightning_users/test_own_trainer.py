"""`border_hydra.build` with a stock Trainer."""

import csv
import subprocess
import sys

import pytest
import pytorch_lightning as pl
from pytorch_lightning.callbacks import EarlyStopping
from pytorch_lightning.loggers import CSVLogger

import border_hydra
from border_hydra.agents.dqn import Dqn
from border_hydra.commands.main import main
from border_hydra.config.agents import DqnConfig
from border_hydra.config.compose.composer import compose
from border_hydra.errors import InputError
from border_hydra.jobs.train import Job, run_pack
from tests.agents.helpers import DISCRETE, EXAMPLES
from tests.lightning_users.helpers import EVERY_FIVE, fit, script_returns
from tests.training.tiny import (
    DQN,
    INTERRUPT,
    PPO,
    SAC,
    UNSCALED,
    Interrupt,
    as_format_1,
    outcome,
    overrides,
    rows,
    summary,
    train,
    write_dataset,
)


@pytest.mark.slow
def test_the_example_app_gives_the_command_lines_run(tmp_path):
    app, given = EXAMPLES / "own_app.py", overrides("experiment=dqn_cartpole")
    assert len(app.read_text().splitlines()) < 30
    subprocess.run([sys.executable, app, *given], cwd=tmp_path, check=True)
    (run,) = (file.parent for file in tmp_path.rglob("summary.json"))
    assert main([*given, f"hydra.run.dir={tmp_path / 'ours'}"]) == 0
    assert outcome(run) == outcome(tmp_path / "ours")
    assert [path.name for path in sorted(tmp_path.iterdir())] == ["ours", "outputs"]
    assert main(["resume", str(run), "trainer.max_opts=50"]) == 0
    assert summary(run)["opt_steps"] == 50
    assert "fitted with EarlyStopping" in summary(run)["inexact_resumes"][0]["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        (*SAC, "agent.n_updates_per_opt=2", "n_seeds=2"),
        (*DQN, "trainer.opt_interval=3", "trainer.eval_interval=null", "trainer.eval_env_interval=4"),
        (
            *DQN,
            "evaluation.episodes=0",
            "trainer.max_opts=null",
            "trainer.max_env_steps=33",
            "trainer.opt_interval=4",
        ),
    ],
    ids=["pack", "env grid", "no evaluation"],
)
def test_a_stock_trainer_gives_the_same_run(given, tmp_path):
    ours = train(tmp_path / "ours", *given)
    run, trainer = fit(tmp_path / "stock", *given)
    assert (run.result.score, run.result.opt_steps) == (ours.score, ours.opt_steps)
    assert trainer.global_step == ours.opt_steps * run.module.config.n_updates_per_opt
    for member in ours.members or [ours]:
        stock = tmp_path / "stock" / member.run_dir.relative_to(ours.run_dir)
        assert (stock / "last").is_dir() and trainer.current_epoch == max(1, len(rows(stock, "eval/return")))
        for file in (member.run_dir / "last").iterdir():
            assert file.read_bytes() == (stock / "last" / file.name).read_bytes()
        timeless = [
            [{k: v for k, v in row.items() if "time/" not in k} for row in rows(r)]
            for r in (stock, member.run_dir)
        ]
        assert timeless[0] == timeless[1]


def test_a_signal_saves_and_resume_goes_on_with_the_users_callbacks(tmp_path, monkeypatch):
    script_returns(monkeypatch, [1, 2, 2, 2, 2, 9, 9, 9])
    given = (*DQN, *EVERY_FIVE, INTERRUPT)

    def fit_with_stop(name):
        return fit(tmp_path / name, *given, callbacks=[EarlyStopping("eval/return", mode="max")], resume=True)

    assert fit_with_stop("whole")[0].result.opt_steps == 25
    Interrupt.at = ("update", 17)
    with pytest.raises(KeyboardInterrupt, match="stopped and saved"):
        fit_with_stop("cut")
    assert (summary(tmp_path / "cut")["status"], summary(tmp_path / "cut")["opt_steps"]) == (
        "interrupted",
        17,
    )
    _, trainer = fit_with_stop("cut")
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")
    assert (trainer.global_step, trainer.current_epoch) == (25, 5)
    with pytest.raises(InputError, match=r"optimizer\.lr cannot change"):
        fit(tmp_path / "cut", *given, "optimizer.lr=0.5", resume=True)
    with pytest.raises(InputError, match="already holds a run"):
        fit(tmp_path / "cut", *given)


@pytest.mark.slow
def test_an_offline_pack_is_extended_with_resume(tmp_path):
    given = ("agent=iql", f"dataset.source={write_dataset(tmp_path / 'data.npz', 0)}", "n_seeds=2", SAC[1])
    fit(tmp_path / "whole", *given)
    for opts in (22, 40):
        fit(tmp_path / "cut", *given, f"trainer.max_opts={opts}", resume=True)
    assert outcome(tmp_path / "cut/seed-1") == outcome(tmp_path / "whole/seed-1")


def test_the_configs_lightning_section_needs_the_runs_own_trainer(tmp_path, caplog):
    given = (*DQN, "lightning.max_steps=9")
    with border_hydra.build(overrides(*given, f"hydra.run.dir={tmp_path / 'ours'}")) as run:
        run.trainer().fit(run.module, run.loader)
    assert run.result.opt_steps == 9 and "run.trainer()" not in caplog.text
    assert fit(tmp_path / "stock", *given)[0].result.opt_steps == 40 and "run.trainer()" in caplog.text


def test_the_users_own_logger_gets_the_curves(tmp_path):
    fit(tmp_path / "run", *DQN, logger=CSVLogger(tmp_path, "csv", 0))
    with open(tmp_path / "csv/version_0/metrics.csv") as file:
        table = list(csv.DictReader(file))
    for name in ("eval/return", "loss_critic/mean"):
        expected = [(row["opt_steps"] - 1, row[name]) for row in rows(tmp_path / "run", name)]
        assert [(int(row["step"]), float(row[name])) for row in table if row[name]] == expected != []
    latest = rows(tmp_path / "run", "episode/return")[-1]["episode/return"]
    assert [float(row["episode/return"]) for row in table if row["episode/return"]][-1] == latest
    assert "max_opts: 40" in (tmp_path / "csv/version_0/hparams.yaml").read_text()


@pytest.mark.parametrize(
    "flags", [{"precision": "64-true"}, {"limit_train_batches": 3}, {"check_val_every_n_epoch": 2}], ids=str
)
def test_a_flag_that_cannot_work_is_refused_by_name(flags, tmp_path):
    with pytest.raises(InputError, match=rf"Trainer\({next(iter(flags))}="):
        fit(tmp_path / "run", *DQN, **flags)
    assert not (tmp_path / "run").exists()


def test_misuse_says_what_to_do(tmp_path):
    quiet = {"max_epochs": -1, "logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    with pytest.raises(InputError, match=r"border_hydra\.build"):
        pl.Trainer(**quiet).fit(Dqn(DqnConfig(), DISCRETE), [0])
    with border_hydra.build(overrides(*DQN, f"hydra.run.dir={tmp_path / 'a'}")) as run:
        with pytest.raises(InputError, match=r"callbacks=\[\*run\.callbacks"):
            pl.Trainer(**quiet).fit(run.module, run.loader)
        with pytest.raises(InputError, match="no result yet"):
            assert run.result
    assert not (tmp_path / "a").exists()

    with border_hydra.build(overrides(*DQN, f"hydra.run.dir={tmp_path / 'b'}")) as run:
        trainer = pl.Trainer(callbacks=run.callbacks, **quiet)
        trainer.fit(run.module, run.loader)
        trainer.save_checkpoint(tmp_path / "b.ckpt")
        with pytest.raises(InputError, match="resume=True"):
            trainer.fit(run.module, run.loader)
    assert summary(tmp_path / "b")["status"] == "finished"
    with (
        pytest.raises(InputError, match="ckpt_path cannot continue"),
        border_hydra.build(overrides(*DQN, f"hydra.run.dir={tmp_path / 'c'}")) as run,
    ):
        pl.Trainer(callbacks=run.callbacks, **quiet).fit(
            run.module, run.loader, ckpt_path=tmp_path / "b.ckpt"
        )


@pytest.mark.slow
def test_resuming_one_member_leaves_the_others_their_own_settings(tmp_path):
    for name, opts in (("whole", 40), ("cut", 20)):
        given = {gamma: (*SAC, f"agent.gamma={gamma}", f"trainer.max_opts={opts}") for gamma in (0.5, 0.9)}
        run_pack([Job(compose(overrides(*own)), tmp_path / name / str(g)) for g, own in given.items()])
    fit(tmp_path / "cut/0.5", *SAC, "agent.gamma=0.5", resume=True)
    assert outcome(tmp_path / "cut/0.9") == outcome(tmp_path / "whole/0.9")


def test_continuing_needs_trust_only_for_code_that_the_live_config_lacks(tmp_path):
    mine = ("agent._target_=tests.lightning_users.test_own_trainer.Mine", "agent=dqn", "env.id=CartPole-v1")
    fit(tmp_path / "run", *mine, "trainer.max_opts=5", "vars.resume=false")
    run, _ = fit(tmp_path / "run", *mine, "trainer.max_opts=9", "vars.resume=true", resume=True)
    assert run.result.opt_steps == 9
    config = tmp_path / "run/config.yaml"
    config.write_text(config.read_text().replace("callbacks: {}", "callbacks: {c: {_target_: theirs.C}}"))
    with pytest.raises(InputError, match="If you trust"):
        fit(tmp_path / "run", *mine, resume=True)


class Mine(Dqn):
    pass


def test_a_script_goes_on_with_a_run_that_was_stored_before_a_default_changed(tmp_path):
    fit(tmp_path, *DQN, "network=mlp", "trainer.max_opts=10")
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("action_masks: true\n", ""))
    as_format_1(tmp_path)
    fit(tmp_path, *DQN, "trainer.max_opts=20", resume=True)
    assert summary(tmp_path)["opt_steps"] == 20


def test_a_script_goes_on_with_a_run_of_a_preset_that_was_retuned_since(tmp_path):
    released = ("agent.n_epochs=20", "agent.gamma=0.98", "agent.gae_lambda=0.8")
    given = (*(word for word in PPO if "n_epochs" not in word), "experiment=ppo_cartpole", *UNSCALED[:2])
    fit(tmp_path, *given, *released, "trainer.max_opts=1")
    as_format_1(tmp_path)
    run, _ = fit(tmp_path, *given, "trainer.max_opts=2", resume=True)
    assert run.result.opt_steps == 2
    agent = border_hydra.load_policy(tmp_path, "last").config.agent
    assert (agent.n_epochs, agent.gamma, agent.gae_lambda) == (20, 0.98, 0.8)
