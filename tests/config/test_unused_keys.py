"""Warnings about settings without effect, and the limits on a run's size."""

import sys

import pytest

from border_hydra.commands.main import main
from border_hydra.config.compose.composer import apply_overrides, compose, compose_run
from border_hydra.config.compose.folders import group_options
from border_hydra.config.resolve import resolve
from border_hydra.errors import InputError
from tests.sweeps.helpers import TINY, summary

DATA = "dataset.source=demo/data-v0"
CONSTANT = "optimizer.schedule=constant"
OFFLINE_DQN = "Offline, agent=dqn overrates"


@pytest.fixture
def warnings(caplog):
    def warnings(line, config_dirs=()):
        caplog.clear()
        caplog.set_level("INFO", "border_hydra")
        try:
            resolve(compose_run(line.split(), config_dirs)[0])
        except InputError as error:
            return [str(error)]
        return [text for text in caplog.messages if not text.startswith(OFFLINE_DQN)]

    return warnings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "unused_with_actions", "used_with"),
    [
        ("dataset.normalize_obs=false", "", DATA),
        ("env.normalize_obs=false", DATA, ""),
        ("dataset.holdout=0.2", "", DATA),
        ("dataset.share=0.5", "", f"{DATA} dataset.online=true"),
        ("dataset.share=0.5", DATA, f"{DATA} dataset.online=true"),
        ("trainer.warmup_period=7", DATA, f"{DATA} dataset.online=true"),
        ("env.n_envs=4", DATA, ""),
        ("agent.explorer.eps_final=0.5", DATA, ""),
        ("agent.explorer.eps_final=0.5", "agent.explorer=softmax", "agent.explorer=epsilon_greedy"),
        ("agent.ent_coef_mode.alpha=0.2", "agent=sac", "agent=sac agent.ent_coef_mode=fix"),
        ("agent.ent_coef_mode.lr=0.2", "agent=sac agent.ent_coef_mode=fix", "agent=sac"),
        ("dataset.reward_scale=0.1", f"{DATA} agent=bc", f"{DATA} agent=iql env.normalize_reward=false"),
        ("dataset.reward_scale=0.1", "", "dataset.reward_shift=1"),
        ("agent.explorer.temperature=0.1", "", "agent.explorer=softmax"),
        ("optimizer.schedule_opts=50", CONSTANT, ""),
        (
            "optimizer.schedule_opts=50",
            f"agent=sac {CONSTANT}",
            f"agent=sac {CONSTANT} critic.opt_config.schedule=cosine",
        ),
        ("network.layer_norm=true", "network=atari_cnn", "network=atari_cnn agent=iqn"),
        ("network.activation=tanh", "network._target_=my.Net", ""),
        ("actor.action_limit.action_scale=2", "agent=awac actor.action_limit=clamp", "agent=sac"),
        ("critic.q_config.dropout=0.1", "agent=sac network._target_=my.Net", "agent=sac"),
        ("init.weights=best", "", "init.run=teacher"),
        ("evaluation.video=true", "evaluation.episodes=0", ""),
        ("logger.tracking_uri=store", "", "logger=mlflow"),
    ],
)
def test_a_key_without_effect_is_named(setting, unused_with_actions, used_with, warnings):
    (text,) = warnings(f"{unused_with_actions} {setting}")
    assert text.startswith(f"{setting} has no effect: ")
    assert warnings(f"{used_with} {setting}") == []


def test_a_key_in_the_users_file_counts_and_one_at_its_default_does_not(tmp_path, monkeypatch, warnings):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text("init: {weights: best}\ndataset: {normalize_obs: true}")
    assert warnings("experiment=mine", [tmp_path]) == [
        "init.weights=best has no effect: init.run is not set."
    ]


@pytest.mark.slow
def test_presets_used_as_they_are_meant_give_no_warning(warnings):
    for name in group_options()["experiment"]:
        offline = name.startswith(
            ("bc", "flow_bc", "iql", "cql", "td3_bc", "rebrac", "rlpd", "awac_hopper", "awac_pendulum_off")
        )
        assert warnings(f"experiment={name} {DATA if offline else ''}") == [], name


def test_a_budget_that_ends_inside_the_warm_up_is_refused(tmp_path, capsys):
    assert main([*TINY, "trainer.max_env_steps=49", f"hydra.run.dir={tmp_path}"]) == 2
    assert "ends before the first opt" in capsys.readouterr().err
    assert main([*TINY, "trainer.max_env_steps=50", f"hydra.run.dir={tmp_path}"]) == 0
    assert summary(tmp_path)["opt_steps"] == 1


def test_a_request_that_would_go_unmet_is_refused_unless_some_job_meets_it(tmp_path, capsys):
    given = [*TINY, "agent=sac", "env=pendulum", "agent.ent_coef_mode.alpha=0.2", "trainer.max_opts=1"]
    assert main([*given, f"hydra.run.dir={tmp_path}/run"]) == 2
    assert main(["-m", *given, "seed=0,1", f"hydra.sweep.dir={tmp_path}/none"]) == 2
    assert capsys.readouterr().err.count("it is for agent.ent_coef_mode=fix") == 2
    assert main(["-m", *given, "agent.ent_coef_mode=auto,fix", f"hydra.sweep.dir={tmp_path}/some"]) == 0


@pytest.mark.parametrize("group", ["experiment", "env"])
def test_an_empty_option_is_refused(group, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / group).mkdir()
    (tmp_path / group / "mine.yaml").write_text("# @package _global_\n")
    with pytest.raises(InputError, match=r"mine\.yaml is empty"):
        compose([f"{group}=mine"], [tmp_path])


def test_an_n_step_that_no_batch_could_hold_is_refused():
    with pytest.raises(InputError, match=r"buffer\.n_step=10001 .* at most 10000"):
        resolve(compose(["buffer.n_step=10001"]))


@pytest.mark.parametrize(
    ("largest", "beyond"),
    [
        ("n_seeds=1000", "n_seeds=1001"),
        ("env.n_envs=10000", "env.n_envs=10001"),
        ("n_seeds=100 env.n_envs=100", "env.n_envs=101"),
        ("env.vector=subprocess env.n_envs=1000", "env.n_envs=1001"),
        ("evaluation.episodes=100000", "evaluation.episodes=100001"),
    ],
)
def test_sizes_beyond_the_limits_are_refused(largest, beyond):
    resolve(compose(largest.split()))
    with pytest.raises(InputError, match=f"{beyond} .*limit"):
        resolve(compose([*largest.split(), beyond]))


def test_a_switch_of_agent_brings_its_name_and_keeps_the_users():
    def name(*overrides, to):
        return apply_overrides(compose(overrides), [f"agent={to}"])["name"]

    assert (name("agent=redq", to="td3"), name("agent=sac", to="droq")) == (None, "DroQ")
    assert name("agent=redq", "name=Ours", to="droq") == "Ours"


def test_a_switch_to_a_variant_of_sac_brings_all_that_makes_it_one():
    saved = compose(["agent=sac", "env.id=Hopper-v5", "optimizer.lr=0.5", *DATA.split()])
    simba, rlpd = (resolve(apply_overrides(saved, [f"agent={name}"])) for name in ("simba", "rlpd"))
    assert {network.kind for network in simba.agent.networks} == {"simba"} and simba.env.normalize_obs
    assert (rlpd.dataset.online, rlpd.dataset.share, rlpd.dataset.source) == (True, 0.5, simba.dataset.source)
    assert (simba.env.id, simba.agent.critic_config.opt_config.lr) == ("Hopper-v5", 0.5)
    xqc, crossq = (resolve(apply_overrides(saved, [f"agent={name}"])) for name in ("xqc", "crossq"))
    assert {network.kind for network in xqc.agent.networks} == {"xqc"}
    assert all(network.batch_renorm for network in crossq.agent.networks)
