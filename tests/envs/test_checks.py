"""Environments that break Gymnasium's conventions."""

import contextlib
import json
import random
import shlex
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import border_hydra
from border_hydra.commands.main import main
from border_hydra.config.run import EnvConfig
from border_hydra.envs.build import make_env
from border_hydra.envs.copies.generators import OwnGenerators
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from tests.training.tiny import DQN, interrupted_and_resumed, outcome, overrides, summary, train


class Flawed(gym.Env):
    """Ten steps that each pay 1, with one flaw."""

    observation_space, action_space = gym.spaces.Box(-99, 99, (2, 3)), gym.spaces.Discrete(2)
    shared_steps = alive = 0
    shared_array = np.zeros((2, 3), np.float32)

    def __init__(self, flaw, most=99):
        if Flawed.alive >= most:
            raise ConnectionError("no licence is free")
        Flawed.alive += 1
        self.flaw, self.private = flaw, np.random.default_rng()
        self.offset = np.random.rand() if flaw == "global" else 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = Flawed.shared_steps = 0
        return self.observe() if self.flaw == "old reset" else (self.observe(), {})

    def step(self, action):
        self.steps, Flawed.shared_steps = self.steps + 1, Flawed.shared_steps + 1
        if self.flaw == "exits" and self.steps == 7:
            sys.exit()
        if self.flaw == "talks":
            print("from Python")
            subprocess.run(["echo", "from below"])
        reward = float(self.flaw != "shared" or self.steps == Flawed.shared_steps)
        result = self.observe(), reward, self.steps == 10, False, {}
        return result[:3] + result[4:] if self.flaw == "old step" else result

    def observe(self):
        value = {
            "global": lambda: self.offset + np.random.normal() + random.random(),
            "private": self.private.random,
            "shared": lambda: Flawed.shared_steps,
        }.get(self.flaw, self.np_random.random)()
        if self.flaw == "one array":
            Flawed.shared_array.fill(value)
            return Flawed.shared_array
        return np.full((3, 2) if self.flaw == "transposed" else (2, 3), value, np.float32)

    def close(self):
        Flawed.alive -= 1


gym.register("Flawed-v0", Flawed, disable_env_checker=True)


def flawed(flaw):
    return "agent=dqn", f"env.id={__name__}:Flawed-v0", f"env.kwargs.flaw='{flaw}'"


def test_global_generators_repeat_in_packs_and_resumes_and_are_left_as_they_were(tmp_path, caplog):
    np.random.seed(1), random.seed(1)
    cut, whole = interrupted_and_resumed(
        tmp_path, [("update", 17)], *flawed("global"), "env.n_envs=2", "n_seeds=2"
    )
    assert cut == whole and whole[0]["last"] != whole[1]["last"]
    assert (np.random.rand(), random.random()) == (np.random.RandomState(1).rand(), random.Random(1).random())
    train(tmp_path / "alone", *flawed("global"), "env.n_envs=2", "seed=1")
    assert outcome(tmp_path / "alone")["last"] == whole[1]["last"]
    assert "will not repeat" not in caplog.text and "share a simulator" not in caplog.text


@pytest.mark.parametrize(
    ("flaw", "word"),
    [("private", "will not repeat"), ("shared", "env.exclusive=true"), ("one array", "env.exclusive=true")],
)
def test_a_flaw_that_spoils_the_run_is_named(flaw, word, tmp_path, caplog):
    assert train(tmp_path, *flawed(flaw)).status == "finished"
    assert word in caplog.text


def test_eval_gives_a_shared_simulators_true_return(tmp_path, capsys):
    train(tmp_path, *flawed("shared"), "trainer.max_opts=1")
    capsys.readouterr()
    assert main(["eval", str(tmp_path), "--trust", "--json", "--episodes=3"]) == 0
    assert json.loads(capsys.readouterr().out)["returns"] == [10] * 3


def test_too_few_instances_are_found_before_training(tmp_path):
    given = (*flawed("none"), "env.kwargs.most=3", "evaluation.episodes=5")
    with pytest.raises(InputError, match=r"beside the 3 .* no licence is free.* env\.exclusive=true"):
        train(tmp_path / "run", *given)
    assert Flawed.alive == 0 and not (tmp_path / "run").exists()
    assert train(tmp_path / "run", *given, "env.exclusive=true").score == 10
    assert train(tmp_path / "one", *given, "env.kwargs.most=1").score == 10


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("old reset", r"old Gym.* reset must return \(obs, info\)"),
        ("old step", r"old Gym.* terminated, truncated"),
        ("transposed", r"shape \(3, 2\), but its space declares \(2, 3\)"),
    ],
)
def test_a_wrong_interface_is_refused_with_its_cause(flaw, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tmp_path, *flawed(flaw))


def test_sys_exit_fails_the_run(tmp_path):
    assert train(tmp_path, *flawed("exits")).status == "failed"
    assert "Flawed-v0 called sys.exit(" in summary(tmp_path)["error"]


@pytest.mark.slow
def test_what_it_prints_stays_out_of_json(tmp_path):
    train(tmp_path, *flawed("talks"), "trainer.max_opts=1")
    command = [sys.executable, "-m", "border_hydra", "eval", tmp_path, "--json", "--trust"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["returns"] == [10]
    assert done.stderr.count("from Python") == done.stderr.count("from below") >= 10


@pytest.mark.parametrize(
    "obs", [np.zeros((2, 2)), np.zeros(3), np.zeros((5, 4)), (np.zeros(4), {}), "text"], ids=repr
)
def test_a_policy_refuses_an_observation_of_another_shape(obs, tmp_path):
    policy = border_hydra.load_policy(train(tmp_path, *DQN, "trainer.max_opts=1").run_dir)
    assert policy([[0, 0, 0, 0]]) == policy(np.zeros(4))
    with pytest.raises(InputError, match=r"\(4,\)"):
        policy(obs)


def test_images_and_dictionaries_are_held_to_their_shapes():
    image = gym.spaces.Box(0, 255, (8, 10, 3), np.uint8)
    with pytest.raises(InputError, match=r"\(3, 8, 10\), but its space declares \(8, 10, 3\)"):
        Spaces(image, Flawed.action_space).encode_obs(np.zeros((3, 8, 10), np.uint8))
    spaces = Spaces(gym.spaces.Dict(a=Flawed.observation_space), Flawed.action_space)
    with pytest.raises(InputError, match=r"has no \['a'\]"):
        spaces.encode_obs({"b": 1})
    with pytest.raises(InputError, match=r"\['a'\] has shape \(5, 3, 2\)"):
        spaces.encode_obs_batch({"a": np.zeros((5, 3, 2))})
    with pytest.raises(InputError, match=r"has shape \(6,\), but its space declares \(2, 3\)"):
        spaces.encode_obs({"a": np.zeros(6)})


def wrapped(name, env_id="Pendulum-v1", **kwargs):
    return make_env(EnvConfig(env_id, wrappers=({"_target_": f"gymnasium.wrappers.{name}", **kwargs},)))


def test_wrappers_take_tuples_arrays_and_functions():
    assert wrapped("ReshapeObservation", shape=[3, 1]).reset(seed=0)[0].shape == (3, 1)
    assert wrapped("RescaleAction", min_action=[0.0], max_action=[1000.0]).action(np.float32([750])) == 1
    with pytest.raises(InputError, match=r"\{_target_: numpy.sign, _partial_: true\}"):
        wrapped("TransformReward", func="numpy.sign")
    env = wrapped("TransformReward", func={"_target_": "numpy.sign", "_partial_": True})
    env.reset(seed=0)
    assert env.step(np.zeros(1, np.float32))[1] == -1


class Translated(gym.Wrapper):
    def step(self, action):
        obs, reward, done, info = self.env.step(action)
        return obs, reward, done, False, info


gym.register("Translated-v0", lambda: Translated(Flawed("old step")))


def test_the_old_interface_under_a_wrapper_that_translates_it_trains(tmp_path):
    assert train(tmp_path, *DQN, "env.id=Translated-v0").score == 10


def test_an_observation_of_another_shape_than_its_space_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Flawed, "observation_space", gym.spaces.Box(-99, 99, (6,)))
    with pytest.raises(InputError, match=r"shape \(2, 3\), but its space declares \(6,\)"):
        train(tmp_path, *flawed("global"))


def test_an_environments_own_stream_is_what_numpy_would_give():
    own, drawn = OwnGenerators(0), []
    with own:
        np.random.seed(7)
    for _ in range(5):
        with own:
            drawn.append(np.random.randn())
        np.random.randn()
    assert drawn == np.random.RandomState(7).randn(5).tolist()


def test_commands_printed_after_training_on_collected_data_run(tmp_path, capsys):
    train(tmp_path / "teacher", *flawed("global"), "trainer.max_opts=1")
    assert (
        main(["collect", str(tmp_path / "teacher"), "--trust", "--steps=30", f"--out={tmp_path}/data"]) == 0
    )
    _, *words = shlex.split(capsys.readouterr().out.split("Train on it:")[1])
    assert main([*overrides("agent=bc", "trainer.max_opts=1", f"hydra.run.dir={tmp_path}/bc"), *words]) == 0
    _, *words = shlex.split(capsys.readouterr().out.split("Evaluate:")[1].splitlines()[0])
    assert main(words) == 0


def test_an_environment_that_reseeds_gets_the_same_normal_draws_again():
    own, drawn = OwnGenerators(5), []
    for _ in range(3):
        with own:
            np.random.seed(0)
            drawn.append(np.random.randn())
        with own:
            drawn.append(np.random.randn())
    assert drawn == np.random.RandomState(0).randn(2).tolist() * 3


def test_each_side_of_the_global_generators_keeps_its_stream_whenever_it_draws():
    rng, own = random.Random(0), OwnGenerators(5)
    np.random.seed(3)
    expected = {False: np.random.RandomState(3), True: np.random.RandomState(np.random.MT19937(5))}
    for inside in [False, True] * 200:
        with own if inside else contextlib.nullcontext():
            for kind in rng.choices(["normal", "random"], k=rng.choice([0, 0, 1, 2])):
                assert getattr(np.random, kind)() == getattr(expected[inside], kind)()
