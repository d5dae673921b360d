from pathlib import Path

import pytest
import yaml

from border_hydra.config.agents import (
    AwacConfig,
    BcConfig,
    DqnConfig,
    EntCoefMode,
    Explorer,
    IqlConfig,
    IqnConfig,
    IqnModelConfig,
    PolicyModelConfig,
    QModelConfig,
    SacConfig,
    ValueConfig,
)
from border_hydra.config.parts import (
    ActionLimit,
    ActorConfig,
    MultiCriticConfig,
    NetworkConfig,
    OptimizerConfig,
)
from border_hydra.config.run import BufferConfig, EnvConfig, PerConfig, TrainerConfig
from border_hydra.errors import InputError
from border_hydra.interop.border_yaml import load_config, save_config

FILES = Path(__file__).parent / "border"
TEXT = (FILES / "awac/agent.yaml").read_text()

ADAM = OptimizerConfig("adam", 1e-4)
ADAMW = OptimizerConfig("adamw", 1e-4, 0.8, 0.99, 1e-7, 0.05)
MLP = NetworkConfig(units=(5, 7), in_dim=3, out_dim=2, activation_out="relu")
CNN = NetworkConfig("atari_cnn", n_stack=4, skip_linear=True)
ACTOR = ActorConfig(
    "mlp3", NetworkConfig(units=(8, 6), in_dim=3, out_dim=1), ADAM, -5, 1.5, ActionLimit("clamp", -1.5, 2)
)
CRITIC = MultiCriticConfig(3, NetworkConfig(units=(10,), in_dim=4, out_dim=1), ADAMW, 0.02)
AWAC = AwacConfig(16, 2, ACTOR, CRITIC, 0.95, "smooth_l1", 3.0, 50.0, True)
IQN = IqnConfig(model_config=IqnModelConfig(3136, 8, CNN, MLP, ADAMW), sample_percents_act="median")


def load_text(cls, text, folder, encoding="utf-8"):
    (folder / "edited.yaml").write_bytes(text.encode(encoding))
    return load_config(cls, folder / "edited.yaml")


def edited(old, new):
    assert old in TEXT
    return TEXT.replace(old, new, 1)


def saved(config, folder):
    save_config(config, folder / "saved.yaml")
    return (folder / "saved.yaml").read_text()


@pytest.mark.parametrize(
    "config",
    [
        *(OptimizerConfig(), ADAM, ADAMW, NetworkConfig(), MLP, CNN, MultiCriticConfig(), CRITIC),
        *(ActorConfig(), ActorConfig(action_limit=ActionLimit("tanh", action_scale=2.0))),
        *(TrainerConfig(), TrainerConfig(1, 2, 3, 4, 5, 6, 7, 8)),
        *(BufferConfig(), BufferConfig(9, 1, per_config=PerConfig(0.5, 0.3, 0.9, 77, "batch"))),
        *(BcConfig(), BcConfig(4, 1, PolicyModelConfig(MLP, ADAM), "continuous", 2)),
        DqnConfig(),
        DqnConfig(
            2, 3, 4, 0.5, 0.9, Explorer("epsilon_greedy", 1, 0.9, 0.1, 5), QModelConfig(CNN), True, 1, (0, 2)
        ),
        *(IqnConfig(), IQN, AWAC),
        *(SacConfig(), SacConfig(ent_coef_mode=EntCoefMode("auto", target_entropy=-3, lr=1e-5))),
        IqlConfig(
            actor_config=ACTOR, critic_config=CRITIC, value_config=ValueConfig(MLP, ADAMW), tau_iql=0.9
        ),
    ],
    ids=lambda config: type(config).__name__,
)
def test_a_saved_config_loads_as_it_was(tmp_path, config):
    assert load_text(type(config), saved(config, tmp_path), tmp_path) == config


def test_a_file_loads_to_its_values_and_its_unread_keys_are_named(caplog):
    assert load_config(AwacConfig, FILES / "awac/agent.yaml") == AWAC
    assert "line 47: n_critics is not used" in caplog.text


def test_saving_writes_borders_spellings_and_every_field(tmp_path):
    expected = yaml.safe_load(TEXT.replace("1e-7", "1.0e-7").replace("0.949999988079071", "0.95"))
    assert yaml.safe_load(saved(AWAC, tmp_path)) == expected
    trainer = TrainerConfig(50, 4, 100, 25, None, 10, None, 5)
    assert saved(trainer, tmp_path) == (FILES / "awac/trainer.yaml").read_text()
    dqn = saved(DqnConfig(), tmp_path).splitlines()
    assert {"phantom: ~", "train: false", "clip_reward: ~", "  Softmax: {}", "device: Cpu"} <= set(dqn)
    assert yaml.safe_load(saved(SacConfig(), tmp_path))["ent_coef_mode"] == {"Fix": 1.0}
    tch = yaml.safe_load(saved(IQN, tmp_path))["model_config"]
    assert (tch["m_config"]["activation_out"], tch["opt_config"]["AdamW"]["wd"]) == (True, 0.05)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TEXT.replace("\n", "\r\n"), "utf-8-sig"),
        (TEXT, "utf-16"),
        (edited("batch_size: 16", "# größer?\n\nbatch_size: 1.6e1  # was 8"), "utf-8"),
        (TEXT.replace("0.0001", "1e-4").replace("Adam", "adam").replace("SmoothL1", "smooth_l1"), "utf-8"),
        (edited("opt_config:\n    Adam:", "opt_config: !Adam").replace(":\n    Clamp:", ": !Clamp"), "utf-8"),
        (edited("SmoothL1", "!SmoothL1").replace("activation_out: None", "activation_out: false"), "utf-8"),
        (edited("gamma:", "log_interval: 3\nowner: me\ngamma:"), "utf-8"),
    ],
    ids=["windows", "utf16", "comments", "spellings", "tags", "words", "foreign keys"],
)
def test_ordinary_editing_changes_nothing(tmp_path, text, encoding):
    assert load_text(AwacConfig, text, tmp_path, encoding) == AWAC


@pytest.mark.parametrize(
    ("text", "mode"),
    [
        ("!Fix 0.2", EntCoefMode("fix", 0.2)),
        ("{fix: 2e-1}", EntCoefMode("fix", 0.2)),
        ("!Auto [-2, 1e-4]", EntCoefMode("auto", target_entropy=-2, lr=1e-4)),
    ],
)
def test_entropy_modes_go_by_position(tmp_path, text, mode):
    assert load_text(SacConfig, f"ent_coef_mode: {text}", tmp_path).ent_coef_mode == mode


def test_only_a_float32_of_a_short_number_is_shortened(tmp_path):
    for written, read in ((0.10000000149011612, 0.1), (2**-10, 2**-10), (0.1000000015, 0.1000000015)):
        assert load_text(OptimizerConfig, f"Adam: {{lr: {written}}}", tmp_path).lr == read


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("batch_size: 16", "batch_size: 16\ngamma: 0.9", "line 38: duplicate key gamma"),
        ("batch_size", "batchsize", "line 37: unknown key batchsize. Did you mean batch_size"),
        ("  tau: 0.02", "  tua: 0.02", "line 34: unknown key critic_config.tua. Did you mean tau"),
        ("weight_decay", "weight-decay", "line 33: .*Did you mean weight_decay"),
        ("opt_config:\n    Adam:\n      lr:", "opt_config: !Adam\n    lrr:", "line 11: .*Did you mean lr"),
        ("      lr: 0.0001", "      learning_rate: 0.0001", "line 11: .*has no lr"),
        ("      lr: 0.0001", "      lr: -1", "line 12: .*lr=-1 is not allowed"),
        ("      lr: 0.0001", "      lr: 0,0001", "line 12: .*must be a finite number"),
        ("      lr: 0.0001", "    lr: 0.0001", "line 10: .*indented below it"),
        ("AdamW:", "Adam:", "line 30: beta1 is a field of AdamW"),
        ("Adam:", "Adan:", "line 11: .*one of AdamW, Adam, not Adan"),
        ("      - 6", "      - 0", r"line 5: .*units\[1\]=0"),
        ("SmoothL1", "Huber", "line 38: critic_loss=Huber"),
        (TEXT, "- 1", "must be a section"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_refused_with_its_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=f"edited.yaml.*{message}"):
        load_text(AwacConfig, edited(old, new), tmp_path)


def test_a_file_cannot_name_code(tmp_path):
    assert load_text(NetworkConfig, "units: [4]\n_target_: my.Net", tmp_path) == NetworkConfig(units=(4,))


def test_training_settings_that_border_lacks_are_left_out_by_name(tmp_path, caplog):
    text = saved(OptimizerConfig("adam", 0.5, max_grad_norm=10.0), tmp_path)
    assert yaml.safe_load(text) == {"Adam": {"lr": 0.5}}
    assert "leaves out max_grad_norm=10.0" in caplog.text
    saved(EntCoefMode("auto", entropy_per_dim=-0.5), tmp_path)
    assert "entropy_per_dim=-0.5" in caplog.text


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (NetworkConfig(activation="gelu"), "activation=gelu"),
        (MultiCriticConfig(q_config=NetworkConfig(layer_norm=True)), "q_config.layer_norm=True"),
        (MultiCriticConfig(dynamics_units=[8]), "its critics have no model"),
        (ActorConfig(action_limit=ActionLimit("tanh", 0.0, 1.0)), "action_limit.action_min=0.0"),
        (
            IqnConfig(model_config=IqnModelConfig(m_config=NetworkConfig(activation_out="tanh"))),
            "activation_out",
        ),
        (EnvConfig(), "no file for EnvConfig"),
    ],
)
def test_what_would_mean_something_else_in_border_is_refused(tmp_path, config, message):
    with pytest.raises(InputError, match=message):
        save_config(config, tmp_path / "config.yaml")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["cnn", "simba", "xqc"])
def test_a_network_that_border_lacks_is_refused_by_name(kind, tmp_path):
    with pytest.raises(InputError, match=f"cannot express kind={kind}: it has no such network"):
        save_config(NetworkConfig(kind=kind), tmp_path / "network.yaml")
