import sys

import pytest
from hydra.types import RunMode

from border_hydra.config.compose.composer import (
    apply_overrides,
    compose,
    compose_run,
    hydra_app,
)
from border_hydra.config.compose.overrides import normalize_overrides, parse_override
from border_hydra.config.compose.raw import to_raw
from border_hydra.config.resolve import resolve
from border_hydra.errors import InputError


@pytest.fixture(scope="module")
def sac():
    return compose(["experiment=sac_pendulum", "optimizer=adamw", "optimizer.lr=0.02", "buffer.capacity=77"])


@pytest.fixture
def own_conf(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(name, text, encoding="utf-8"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return [tmp_path]

    return write


def test_the_environment_is_cartpole_unless_a_dataset_brings_one():
    assert compose([])["env"]["id"] == "CartPole-v1"
    assert compose(["dataset.source=d.npz"])["env"]["id"] is None
    assert compose(["dataset.source=d.npz", "env.id=CartPole-v1"])["env"]["id"] == "CartPole-v1"


def test_groups_on_the_command_line_win_over_the_agent_and_the_preset():
    config = resolve(compose(["+experiment=sac_pendulum", "actor=mlp3", "optimizer=adamw", "env=hopper"]))
    actor = config.agent.actor_config
    assert (actor.kind, actor.action_limit.kind, actor.opt_config.kind) == ("mlp3", "tanh", "adamw")
    assert config.env.id == "Hopper-v5"


def test_a_budget_or_grid_in_env_steps_replaces_the_one_in_opts():
    alone = resolve(compose(["trainer.max_env_steps=1e6", "trainer.eval_env_interval=500"])).trainer
    both = resolve(compose(["trainer.max_env_steps=1e6", "trainer.max_opts=1e5"])).trainer
    assert (alone.max_opts, alone.max_env_steps, alone.eval_interval) == (None, 1_000_000, None)
    assert (both.max_opts, both.max_env_steps) == (100_000, 1_000_000)


@pytest.mark.parametrize("plus", ["", "+", "++"])
def test_open_sections_take_keys_with_or_without_a_plus(plus):
    overrides = ["env.kwargs.g=9.8", "network.kwargs.x=1", "callbacks.mine._target_=a.B", "seed=4"]
    raw = compose([plus + override for override in overrides])
    assert (raw["env"]["kwargs"], raw["network"]["kwargs"], raw["seed"]) == ({"g": 9.8}, {"x": 1}, 4)
    assert raw["callbacks"] == {"mine": {"_target_": "a.B"}}


def test_a_sweeps_jobs_compose_like_single_runs():
    with hydra_app() as hydra:
        master = hydra.compose_config("config", ["env.kwargs.g=1,2"], RunMode.MULTIRUN)
        job = hydra.config_loader.load_sweep_config(master, ["env.kwargs.g=2", "trainer.max_env_steps=9"])
    assert master.hydra.overrides.task == ["env.kwargs.g=1,2"]
    assert to_raw(job) == compose(["env.kwargs.g=2", "trainer.max_env_steps=9"])


@pytest.mark.parametrize(
    "text", ["lr=1e-3/d.npz", "my data/d.npz", "a,b", "Bob's (2)", "données", "~/d", "007", "true", "a\\b c"]
)
def test_paths_and_names_stay_text(text):
    keys = ("dataset.source", "logger.name", "hydra.run.dir")
    for override in normalize_overrides([f"{key}={text}" for key in keys], sweep=False):
        assert parse_override(override).value() == text
        assert normalize_overrides([override], sweep=False) == [override]


def test_the_run_folder_is_taken_as_written(tmp_path):
    folder = tmp_path / "lr=1, b (2)"
    assert compose_run([f"hydra.run.dir={folder}"])[1] == folder
    assert compose_run(["hydra.run.dir=run-${seed}", "seed=3"])[1].name == "run-3"


def test_interpolations_can_read_hydras_own_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    raw = compose(["dataset.source=${hydra:runtime.cwd}/d.npz", "logger.name=${hydra:runtime.choices.agent}"])
    assert (raw["dataset"]["source"], raw["logger"]["name"]) == (f"{tmp_path}/d.npz", "dqn")


def test_in_a_sweep_a_comma_separates_unless_the_path_exists(tmp_path):
    (tmp_path / "a,b").mkdir()
    swept, whole = normalize_overrides(["dataset.source=x=1.npz,y 2.npz", f"dataset.source={tmp_path}/a,b"])
    assert list(parse_override(swept).sweep_string_iterator()) == ["'x=1.npz'", "y\\ 2.npz"]
    assert parse_override(whole).value() == f"{tmp_path}/a,b"


def test_a_bare_variant_keeps_its_sections_other_fields():
    raw = compose(["agent.explorer.eps_final=0.5", "agent.explorer=softmax", "experiment=None"])
    assert (raw["agent"]["explorer"]["kind"], raw["agent"]["explorer"]["eps_final"]) == ("softmax", 0.5)


def test_the_spellings_of_other_tools():
    overrides = ["optimizer.max_grad_norm=None", "logger=None", "compile=off", "network.units=[8, 8]"]
    raw = compose([*overrides, "env.kwargs={'g': 2.5}", "dataset.source=[a=1.npz,b.npz]"])
    config = resolve(raw)
    assert (raw["optimizer"]["max_grad_norm"], config.logger.kind, config.compile) == (None, "none", False)
    assert (config.env.kwargs, config.dataset.source) == ({"g": 2.5}, ("a=1.npz", "b.npz"))
    assert raw["network"]["units"] == [8, 8]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("agent=sacc", "Did you mean sac?"),
        ("experiment=sac_pendulm", "Did you mean sac_pendulum?"),
        ("env=Pendulum-v1", "use env.id=Pendulum-v1"),
        ("optimiser=adam", "Unknown key optimiser. Did you mean optimizer?"),
        ("optimizer=adam optimizer.weight_decay=0.01", "optimizer.weight_decay=0.01 is a field of AdamW"),
        ("optimizer.lr=1,2", "optimizer.lr=1,2 has several values. Add -m"),
        ("seed=1 fast", "Cannot read the override fast"),
        ("network.units=[1,2", "Cannot read the override network.units=[1,2"),
        ("seed=${nothing}", "nothing"),
        ("seed=???", "seed is not set"),
    ],
)
def test_bad_overrides_get_one_line(overrides, expected):
    with pytest.raises(InputError) as refusal:
        resolve(compose(overrides.split()))
    assert expected in str(refusal.value) and "\n" not in str(refusal.value)


@pytest.mark.parametrize("header", ["# @package _global_", "# My study.\r\n# @package _global_", ""])
def test_a_users_experiment_saved_on_windows(own_conf, header):
    text = header + "\r\ndefaults:\r\n  - override /agent: sac\r\noptimizer:\r\n  lr: 5e-2\r\n"
    raw = compose(["experiment=mine"], own_conf("experiment/mine.yaml", text, "utf-8-sig"))
    assert (raw["agent"]["kind"], raw["optimizer"]["lr"]) == ("sac", 0.05)


def test_a_search_path_leaves_the_users_files_read_as_without_it(own_conf, tmp_path):
    folders = own_conf("experiment/mine.yaml", "defaults: [/extra@vars: one]\nlogger: {name: no}\n")
    (tmp_path / "more/extra").mkdir(parents=True)
    (tmp_path / "more/extra/one.yaml").write_text("flag: no\n")  # Hydra reads this one, as YAML 1.1
    raw = compose(["experiment=mine", f"hydra.searchpath=['file://{tmp_path}/more']"], folders)
    assert (raw["logger"]["name"], raw["vars"]) == ("no", {"flag": False})


def test_a_users_option_is_not_hidden_by_the_agents_values(own_conf):
    folders = own_conf("optimizer/fast.yaml", "defaults: [adam, _self_]\nlr: 0.5\n")
    optimizer = compose(["agent=sac", "optimizer=fast"], folders)["optimizer"]
    assert (optimizer["kind"], optimizer["lr"]) == ("adam", 0.5)


def test_a_users_file_is_read_with_the_same_checks(own_conf):
    with pytest.raises(InputError, match=r"twice\.yaml, line 2: duplicate key lr"):
        compose(["optimizer=twice"], own_conf("optimizer/twice.yaml", "lr: 1\nlr: 2\n"))


def test_switching_a_saved_configs_group_keeps_the_runs_own_values(sac):
    raw = apply_overrides(sac, ["optimizer=adam", "buffer=prioritized", "actor=mlp3", "env=hopper"])
    config = resolve(raw)
    actor = config.agent.actor_config
    assert (actor.opt_config.kind, actor.opt_config.lr) == ("adam", 0.02)
    assert (actor.kind, actor.action_limit.kind) == ("mlp3", "tanh")
    assert (config.buffer.capacity, config.buffer.per_config.alpha, config.env.id) == (77, 0.6, "Hopper-v5")
    assert apply_overrides(raw, ["optimizer=adamw", "buffer=uniform", "actor=mlp2", "env=pendulum"]) == sac


def test_switching_a_saved_configs_agent(sac):
    raw = apply_overrides(sac, ["agent.double_dqn=false", "agent=dqn"])
    agent = resolve(raw).agent
    assert (agent.kind, agent.double_dqn, agent.model_config.opt_config.lr) == ("dqn", False, 0.02)
    assert sac["agent"]["kind"] == "sac"


def test_a_saved_configs_text_is_never_interpolated(sac, monkeypatch):
    monkeypatch.setenv("SECRET", "hidden")
    saved = {**sac, "logger": {"name": "\\${oc.env:SECRET} ${oc.env:SECRET}"}}
    logger = apply_overrides(saved, ["seed=3", "logger.group=${logger.name}-${seed}"])["logger"]
    assert logger == {"name": saved["logger"]["name"], "group": saved["logger"]["name"] + "-3"}


@pytest.mark.parametrize("override", ["experiment=dqn_cartpole", "seed=1,2", "~nothing"])
def test_what_cannot_apply_to_a_saved_config_is_refused_by_name(sac, override):
    with pytest.raises(InputError, match=override):
        apply_overrides(sac, [override])


def test_the_default_env_of_a_saved_config_is_its_datasets_or_else_cartpole():
    saved = compose(["env=pendulum"])
    assert apply_overrides(saved, ["env=default"])["env"]["id"] == "CartPole-v1"
    assert apply_overrides(saved, ["env=default", "dataset.source=door-v2"])["env"]["id"] is None


def test_a_debug_preset_keeps_a_saved_configs_environment():
    assert apply_overrides(compose(["env=pendulum"]), ["debug=eager"])["env"]["id"] == "Pendulum-v1"


def test_a_users_option_wins_over_the_built_in_one_and_can_extend_it_or_another(own_conf):
    own_conf("agent/dqn.yaml", "# @package _global_\ndefaults: [iqn, _self_]\nagent: {batch_size: 3}\n")
    folders = own_conf("optimizer/adamw.yaml", "defaults: [adamw, _self_]\nlr: 0.5\n")
    raw = compose([], folders)
    assert (raw["agent"]["kind"], raw["agent"]["batch_size"]) == ("iqn", 3)
    assert (raw["optimizer"]["lr"], raw["optimizer"]["beta2"]) == (0.5, 0.999)


def test_options_that_extend_each_other_without_end_are_refused(own_conf):
    with pytest.raises(InputError, match="rename yours"):
        compose([], own_conf("env/default.yaml", "defaults: [pendulum]\n"))


def test_a_heading_whose_keys_are_commented_out_changes_nothing(own_conf):
    plain = "defaults:\n  - override /agent: sac\n  - override /buffer: prioritized\n"
    headings = "optimizer:\n#  lr: 1e-2\nbuffer:\n  per_config:\nactor:\n  action_limit:\nenv:\n"
    own_conf("experiment/plain.yaml", plain)
    folders = own_conf("experiment/commented.yaml", plain + headings)
    assert compose(["experiment=commented"], folders) == compose(["experiment=plain"], folders)


def test_a_written_null_still_clears_a_section_and_an_empty_value_a_number(own_conf):
    folders = own_conf("experiment/mine.yaml", "buffer:\n  per_config: null\noptimizer:\n  max_grad_norm:\n")
    raw = compose(["experiment=mine", "buffer=prioritized"], folders)
    assert (raw["buffer"]["per_config"], raw["optimizer"]["max_grad_norm"]) == (None, None)


def test_a_saved_configs_null_can_be_deleted(sac):
    assert resolve(apply_overrides(sac, ["~optimizer.max_grad_norm"])) == resolve(sac)


def test_a_key_that_refers_to_itself_takes_its_saved_value():
    saved = compose([r"logger.name='a \${b}'", "network.units=[3,4]"])
    overrides = ["logger.name='${logger.name}-${seed}'", "seed=5", "network.units=${network.units}"]
    raw = apply_overrides(saved, overrides)
    assert (raw["logger"]["name"], raw["network"]["units"]) == ("a ${b}-5", [3, 4])


def test_an_item_of_a_list_can_be_removed():
    given, removal = ["network.units=[3,4,5]"], "~network.units.1"
    for raw in (compose([*given, removal]), apply_overrides(compose(given), [removal])):
        assert raw["network"]["units"] == [3, 5]
    with pytest.raises(InputError, match=r"network\.units=\[3\] has no item 1"):
        compose(["network.units=[3]", removal])


def test_a_saved_list_and_a_section_replace_each_other():
    saved = compose(["env.kwargs={a:[1],b:{c:1}}"])
    raw = apply_overrides(saved, ["env.kwargs.a={c:2}", "env.kwargs.b=[2]"])
    assert (raw["env"]["kwargs"]["a"], raw["env"]["kwargs"]["b"]) == ({"c": 2}, [2])
