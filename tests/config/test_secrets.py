"""A value from the environment that may be a secret is stored as its reference."""

import json

import gymnasium as gym
import numpy as np
import pytest
import pytorch_lightning as pl
from gymnasium.envs.classic_control import CartPoleEnv

import border_hydra
from border_hydra.commands.main import main
from border_hydra.config.compose.composer import compose
from border_hydra.config.compose.raw import value_at
from border_hydra.config.secrets import conceal, mark_references, reveal, unconceal
from border_hydra.envs.plain_data import decode, encode
from border_hydra.errors import InputError
from tests.training.tiny import interrupted_and_resumed, overrides, train

SECRET = "c0rrect-h0rse"
received, loaded = [], []


class Licensed(CartPoleEnv):
    def __init__(self, login, fails=False):
        super().__init__()
        received.append(login)
        self.login, self.fails = login, fails

    def step(self, action):
        if self.fails:
            raise PermissionError(f"{self.login} has expired")
        return super().step(action)


class Signed(gym.Wrapper):
    def __init__(self, env, header):
        super().__init__(env)
        received.append(header)
        self.header = header


class Notify(pl.Callback):
    def __init__(self, url):
        received.append(url)
        self.sent = {url: np.zeros(1)}

    def state_dict(self):
        return {"sent": self.sent, "help": "Set ${oc.env:SIM_TOKEN}"}

    def load_state_dict(self, state):
        loaded.append(state)


class Counted(gym.Wrapper):
    """Pays for each step by how many it has counted, under a name that holds the word `hard`."""

    def __init__(self, env, mode):
        super().__init__(env)
        self.counts = {"hard steps": 0}

    def step(self, action):
        obs, _, *rest = self.env.step(action)
        self.counts["hard steps"] += 1
        return obs, self.counts["hard steps"], *rest


class SavesItsCounts(Counted):
    def state_dict(self):
        return self.counts

    def load_state_dict(self, state):
        self.counts = state


gym.register("Licensed-v0", f"{__name__}:Licensed", max_episode_steps=20)
GIVEN = (
    f"env.id={__name__}:Licensed-v0",
    "env.kwargs.login=${oc.env:SIM_TOKEN}",
    f"env.wrappers=[{{_target_:{__name__}.Signed,header:'Bearer ${{oc.env:SIM_TOKEN}}'}}]",
    f"callbacks.notify={{_target_:{__name__}.Notify,url:'hooks/${{vars.token}}'}}",
    "vars.token=${oc.env:SIM_TOKEN}",
    "trainer.max_opts=2",
)


@pytest.fixture(autouse=True)
def token(monkeypatch, tmp_path):
    monkeypatch.setenv("SIM_TOKEN", SECRET)
    monkeypatch.chdir(tmp_path)
    received.clear()
    loaded.clear()


def leaks(folder):
    return [path for path in folder.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


@pytest.mark.slow
def test_the_code_gets_it_and_no_file_does(tmp_path, monkeypatch):
    assert main(["-m", *overrides(*GIVEN, "logger=tensorboard"), "seed=0,1", "hydra.sweep.dir=sweep"]) == 0
    assert set(received) == {SECRET, f"Bearer {SECRET}", f"hooks/{SECRET}"}
    assert main(["collect", "sweep/0", "--out=data", "--steps=20", "--trust"]) == 0
    assert main(["rerun", "sweep/0", "--trust", "hydra.run.dir=again"]) == 0
    offline = overrides("agent=bc", "dataset.source=data", "trainer.max_opts=1", "env.max_episode_steps=null")
    assert (
        main([*offline, "--trust", "hydra.run.dir=offline"]) == 0
        and main(["eval", "offline", "--trust"]) == 0
    )
    assert not leaks(tmp_path) and not any("${" in value for value in received)
    monkeypatch.setenv("SIM_TOKEN", "rotated")
    assert main(["resume", "sweep", "trainer.max_opts=4", "--trust"]) == 0 and "hooks/rotated" in received


def test_a_callbacks_state_is_stored_without_it_and_gets_the_present_value_back(tmp_path, monkeypatch):
    train(tmp_path, *GIVEN, "callbacks.lightning._target_=pytorch_lightning.callbacks.ModelCheckpoint")
    assert list(tmp_path.rglob("*.ckpt")) and not leaks(tmp_path)
    monkeypatch.setenv("SIM_TOKEN", "rotated")
    assert border_hydra.resume(tmp_path, "trainer.max_opts=4", trust=True).status == "finished"
    assert loaded == [{"sent": {"hooks/rotated": [0]}, "help": "Set ${oc.env:SIM_TOKEN}"}]


@pytest.mark.parametrize(
    ("wrapper", "vector"),
    [
        ("Counted", "sync"),
        ("SavesItsCounts", "sync"),
        pytest.param("Counted", "subprocess", marks=pytest.mark.slow),
    ],
)
def test_a_wrappers_state_is_kept_though_a_name_in_it_holds_the_value(wrapper, vector, tmp_path, monkeypatch):
    monkeypatch.setenv("MODE", "hard")
    given = (
        f"env.wrappers=[{{_target_:{__name__}.{wrapper},mode:'${{oc.env:MODE}}'}}]",
        f"env.vector={vector}",
    )
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 4)], *given, "env.max_episode_steps=3")
    assert cut == whole


def test_a_new_pin_takes_the_old_ones_place_and_changes_no_number(monkeypatch):
    monkeypatch.setenv("PIN", "0000")
    stored = conceal(encode({"login": "me:0000", "gain": 1.0, "slot_0000": "2.0000 to 0000.5"}), ["PIN"])
    monkeypatch.setenv("PIN", "4821")
    assert decode(unconceal(stored, ["PIN"])) == {
        "login": "me:4821",
        "gain": 1.0,
        "slot_0000": "2.0000 to 0000.5",
    }


def test_a_checkpoint_cannot_read_a_variable_that_its_config_does_not():
    stored = conceal({"header": f"Bearer {SECRET}"}, ["SIM_TOKEN"])
    with pytest.raises(InputError, match="SIM_TOKEN, which the config no longer reads"):
        unconceal(stored, [])


def test_an_error_that_holds_it_is_stored_without_it(tmp_path, caplog):
    result = train(tmp_path, *GIVEN, "env.kwargs.fails=true")
    assert "<the value of SIM_TOKEN> has expired" in result.error
    assert not leaks(tmp_path) and SECRET not in caplog.text


def test_a_resume_needs_it_and_trust_and_the_policy_neither(tmp_path, monkeypatch):
    train(tmp_path, *GIVEN)
    monkeypatch.delenv("SIM_TOKEN")
    assert border_hydra.load_policy(tmp_path)([0, 0, 0, 0]) in (0, 1)
    with pytest.raises(InputError, match="SIM_TOKEN, which is now unset"):
        border_hydra.resume(tmp_path, "trainer.max_opts=4", trust=True)


@pytest.mark.parametrize(
    ("key", "written", "value", "stored", "used"),
    [
        ("optimizer.lr", "${oc.env:X}", "3e-4", "3e-4", None),
        ("logger.project", "${oc.env:X}", "mine", "mine", None),
        ("env.kwargs.g", "${oc.decode:${oc.env:X}}", "9.81", 9.81, None),
        ("env.kwargs.model", "${oc.env:X}/robot.xml", "/", "//robot.xml", None),
        ("env.kwargs.mode", "${oc.env:UNSET,easy}", "", "easy", None),
        ("env.kwargs.pin", "${oc.decode:${oc.env:X}}", "1234", None, 1234),
        ("env.kwargs.account", "${oc.env:X}", "123456789", None, "123456789"),
        ("env.kwargs.login", "${oc.decode:${oc.env:X}}", "{user: me}", None, {"user": "me"}),
        ("logger.tracking_uri", "https://me:${oc.env:X}@host", "word", None, "https://me:word@host"),
    ],
)
def test_only_what_is_plainly_no_secret_is_recorded(key, written, value, stored, used, monkeypatch):
    monkeypatch.setenv("X", value)
    raw = compose([f"{key}='{written}'"])
    found = value_at(mark_references(raw, raw.get("variables", ())), key)
    assert (found, reveal(found)) == ((written, used) if stored is None else (stored, stored))


@pytest.mark.parametrize(
    ("key", "value"), [("env.kwargs", "{login: me}"), ("env.wrappers", "[{header: me}]")]
)
def test_a_whole_section_from_a_variable_is_refused(key, value, monkeypatch):
    monkeypatch.setenv("X", value)
    with pytest.raises(InputError, match="computed from the environment variable X"):
        compose([f"{key}='${{oc.decode:${{oc.env:X}}}}'"])


def test_a_changed_setting_is_noticed_though_it_is_not_stored(tmp_path, monkeypatch, capsys):
    for level in ("easy", "hard"):
        monkeypatch.setenv("LEVEL", level)
        train(tmp_path / level, GIVEN[0], "env.kwargs.login=${oc.env:LEVEL}", "trainer.max_opts=2")
    capsys.readouterr()
    assert main(["report", str(tmp_path), "--json"]) == 0 and len(json.loads(capsys.readouterr().out)) == 2
    with pytest.raises(InputError, match=r"LEVEL, which is now different.* variables\.LEVEL=null"):
        border_hydra.resume(tmp_path / "easy", "trainer.max_opts=4", trust=True)
    assert (
        border_hydra.resume(
            tmp_path / "easy", "trainer.max_opts=4 variables.LEVEL=null", trust=True
        ).opt_steps
        == 4
    )
