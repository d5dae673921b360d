import shlex
import signal

import gymnasium as gym
import minari
import numpy as np
import pytest

from border_hydra.agents.core.build import build_agent
from border_hydra.agents.core.weights import save_weights
from border_hydra.commands.collect import main
from border_hydra.config.compose.composer import compose
from border_hydra.config.resolve import resolve
from border_hydra.datasets.load import describe_dataset
from border_hydra.envs.probe import env_spaces
from border_hydra.errors import InputError, NonFiniteError
from border_hydra.runs.folder import RunFolder
from border_hydra.runs.policy import load_policy
from tests.agents.scaled import fill_statistics, normalised
from tests.datasets.samples import config, load


def make_run(path, env, kind="sac", scaled=False):
    """A run folder with an untrained policy."""
    raw = {
        "agent": {"kind": kind},
        "network": {"units": [8]},
        "env": env,
        "trainer": {"max_opts": 1},
    }
    spaces = env_spaces(resolve(raw).env)
    spaces = normalised(spaces) if scaled else spaces
    agent = fill_statistics(build_agent(resolve(raw), spaces, 0))
    path.mkdir()
    folder = RunFolder(path)
    folder.write_config(raw)
    folder.write_spaces(spaces)
    for name in ("best", "last"):
        folder.write_weights(name, lambda target: save_weights(agent, target))
    return path


def collect(run, out, *options):
    assert main([str(run), "--out", str(out), *options]) == 0
    return minari.MinariDataset(out / "data")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    env = {"id": "Pendulum-v1", "kwargs": {"g": 3.0}, "max_episode_steps": 10, "info_keys": ["x"]}
    return make_run(tmp_path_factory.mktemp("collect") / "run", env, scaled=True)


def test_episodes_replay_in_the_environment_that_minari_recovers(run, tmp_path):
    dataset = collect(run, tmp_path / "d", "--steps", "47", "--random-share", "0.3")
    env, policy = dataset.recover_environment(), load_policy(run)
    assert (dataset.total_steps, env.unwrapped.g) == (47, 3.0)
    found = []
    for episode, metadata in zip(dataset, dataset.storage.get_episode_metadata(range(6)), strict=True):
        np.testing.assert_array_equal(env.reset(seed=metadata["seed"])[0], episode.observations[0])
        for action, reward, obs in zip(
            episode.actions, episode.rewards, episode.observations[1:], strict=True
        ):
            np.testing.assert_equal(env.step(action)[:2], (obs, reward))
        assert np.flatnonzero(episode.truncations).tolist() == [len(episode) - 1]
        by_policy = episode.actions == [policy(obs) for obs in episode.observations[:-1]]
        found.append((len(episode), by_policy.mean()))
    assert found == [(10, 1), (10, 1), (10, 1), (3, 1), (10, 0), (4, 0)]


def test_epsilon_mixes_random_steps_into_the_policys_episodes(run, tmp_path):
    dataset, policy = collect(run, tmp_path, "--steps", "400", "--epsilon", "0.25"), load_policy(run)
    actions = np.array([episode.actions for episode in dataset])
    random = actions != [[policy(obs) for obs in episode.observations[:-1]] for episode in dataset]
    assert 74 <= random.sum() <= 126  # Binomial(400, 1/4), within three standard deviations
    assert not random.all(axis=1).any()
    assert actions[random].min() < -1.5 and actions[random].max() > 1.5


def test_the_dataset_gives_back_the_runs_env_config(run, tmp_path):
    collect(run, tmp_path, "--steps", "1")
    assert describe_dataset(config(tmp_path), trust=False).env == load_policy(run).config.env


def test_a_seed_repeats(run, tmp_path):
    for name, seed in (("a", "1"), ("b", "1"), ("c", "2")):
        collect(run, tmp_path / name, "--steps", "2e1", "--random-share", "0.5", "--seed", seed)
    a, b, c = (load(tmp_path / name).fingerprint for name in "abc")
    assert a == b != c


def test_tuple_observations_and_terminations(tmp_path):
    run = make_run(tmp_path / "run", {"id": "Blackjack-v1"}, "dqn")
    dataset = collect(run, tmp_path / "d", "--steps", "30", "--random-share", "1")
    data = load(tmp_path / "d", spaces=None).train
    assert data.obs.shape == (30, 32 + 11 + 2)
    assert data.terminated.sum() >= dataset.total_episodes - 1 > 5


@pytest.mark.parametrize("name", ["plain", 'it\'s a=b, "é" ${x} [1]'])
def test_the_printed_command_names_the_dataset(run, tmp_path, capsys, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert main([str(run), "--out", name, "--steps", "3"]) == 0
    program, *overrides = shlex.split(capsys.readouterr().out.split("Train on it: ")[1])
    assert program == "border-hydra"
    assert compose(overrides)["dataset"]["source"] == str(tmp_path / name)
    assert len(load(tmp_path / name).train) == 3


def test_an_occupied_folder_is_left_alone(run, tmp_path):
    (tmp_path / "notes").write_text("mine")
    for out in (tmp_path, tmp_path / "notes", tmp_path / "notes" / "below"):
        with pytest.raises(InputError, match="--out"):
            collect(run, out, "--steps", "3")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "option",
    [
        "--steps=0",
        "--steps=1.5",
        "--steps=inf",
        "--steps=x",
        "--random-share=nan",
        "--epsilon=2",
        "--seed=-1",
    ],
)
def test_bad_numbers(run, tmp_path, option):
    with pytest.raises(InputError, match=option.split("=")[0]):
        collect(run, tmp_path / "d", "--steps=3", option)


class Noise(gym.Env):
    """Draws every frame into one array. Its 8th step goes wrong in the way asked for."""

    observation_space = gym.spaces.Dict(image=gym.spaces.Box(0, 255, (32, 32, 3), np.uint8))
    action_space = gym.spaces.Discrete(2, start=5)

    def __init__(self, fault=None):
        self.fault, self.steps, self.frame = fault, 0, np.zeros((32, 32, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw(), {}

    def draw(self):
        self.frame[:] = np.random.default_rng(self.steps).integers(0, 256, self.frame.shape)
        return {"image": self.frame}

    def step(self, action):
        self.steps += 1
        fault = self.fault if self.steps == 8 else None
        if fault in ("SIGINT", "SIGTERM"):
            signal.raise_signal(getattr(signal, fault))
        return self.draw(), np.nan if fault == "nan" else 1.0, False, False, {}


@pytest.fixture
def noise():
    gym.register("CollectNoise-v0", Noise, disable_env_checker=True)
    yield "CollectNoise-v0"
    del gym.registry["CollectNoise-v0"]


def test_images_are_exact_in_an_endless_environment_that_reuses_its_array(tmp_path, noise):
    (episode,) = collect(make_run(tmp_path / "run", {"id": noise}, "dqn"), tmp_path / "d", "--steps=4")
    frames = [np.random.default_rng(step).integers(0, 256, (32, 32, 3)) for step in range(5)]
    np.testing.assert_array_equal(episode.observations["image"], frames)
    assert set(episode.actions) <= {5, 6}


@pytest.mark.parametrize(
    ("fault", "error"), [("nan", NonFiniteError), ("SIGINT", KeyboardInterrupt), ("SIGTERM", SystemExit)]
)
def test_a_fault_leaves_nothing(tmp_path, noise, fault, error):
    env = {"id": noise, "kwargs": {"fault": fault}, "max_episode_steps": 3}
    run = make_run(tmp_path / "run", env, "dqn")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(error):
            collect(run, tmp_path / "new" / "d", "--steps=20")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert list(tmp_path.iterdir()) == [run]
