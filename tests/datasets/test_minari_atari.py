"""Atari as Minari records it. The rebuilt environment replays the actions, and must show the same frames."""

import json
import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import (
    AtariPreprocessing,
    FrameStackObservation,
    GrayscaleObservation,
    ResizeObservation,
)

import border_hydra
from border_hydra.datasets.formats.minari_atari import as_frame_stacks
from border_hydra.datasets.load import describe_dataset
from border_hydra.envs.build import make_env
from border_hydra.envs.spaces import Spaces
from tests.datasets.samples import config, load, write_minari

pytest.importorskip("ale_py")
ACTIONS = np.arange(24) // 6 % 2 + 2


def breakout(**kwargs):
    return gym.make("ALE/Breakout-v5", repeat_action_probability=0.0, **kwargs)


def preprocessed(**kwargs):
    return AtariPreprocessing(breakout(frameskip=1), **kwargs)


def play(env):
    return np.array([env.reset(seed=0)[0], *(env.step(action)[0] for action in ACTIONS)])


def record(folder, env, **spec_fields):
    flags = np.zeros(len(ACTIONS), bool)
    episode = {"observations": play(env), "actions": ACTIONS, "rewards": 0.0 * ACTIONS}
    played = [episode | {"terminations": flags, "truncations": flags}]
    metadata = {"env_spec": json.dumps(json.loads(env.spec.to_json()) | spec_fields)}
    return write_minari(
        folder, played, env.observation_space, env.action_space, metadata, jpeg_encoding=False
    )


def recorded_and_replayed(folder):
    with make_env(describe_dataset(config(folder), trust=False).env) as env:
        data = load(folder, spaces=Spaces(env.observation_space, env.action_space)).train
        return np.concatenate([data.obs[:][:1], data.next_obs]).astype(int), play(env).astype(int)


@pytest.mark.parametrize(
    ("make", "n_stack", "converted"),
    [
        (lambda: FrameStackObservation(preprocessed(frame_skip=3, noop_max=7), 2), 2, False),
        (lambda: preprocessed(scale_obs=True, grayscale_newaxis=True), 4, True),
        (lambda: breakout(frameskip=1), 4, True),
    ],
    ids=["preprocessed", "unstacked floats", "raw"],
)
def test_the_frames_are_the_environments(tmp_path, caplog, make, n_stack, converted):
    recorded, replayed = recorded_and_replayed(record(tmp_path / "d", make()))
    assert recorded.shape == (25, n_stack, 84, 84)
    assert np.abs(np.diff(recorded, axis=0)).max() > 50, "the paddle moves"
    np.testing.assert_array_equal(recorded, replayed)
    assert ("Atari pictures" in caplog.text) == converted


@pytest.mark.parametrize(
    ("make", "spec_fields"),
    [
        (breakout, {"entry_point": "shimmy.atari_env:AtariEnv"}),
        (
            lambda: FrameStackObservation(GrayscaleObservation(ResizeObservation(breakout(), (168, 168))), 4),
            {},
        ),
    ],
    ids=["as published, under Gymnasium 0.29", "other wrappers"],
)
def test_skipped_frames_are_skipped_once(tmp_path, make, spec_fields):
    """The paddle is where the environment shows it, which differs only by its maximum over two frames."""
    recorded, replayed = recorded_and_replayed(record(tmp_path / "d", make(), **spec_fields))

    def paddle(stacks):
        row = stacks[:, -1, 76, 5:-5] > 50
        return (row * np.arange(74)).sum(axis=1) / row.sum(axis=1)

    assert np.ptp(paddle(recorded)) > 10
    np.testing.assert_allclose(paddle(recorded), paddle(replayed), atol=1.5)


def test_an_environment_at_another_pace_is_a_warning_whose_advice_ends_it(tmp_path, capsys):
    source = record(tmp_path / "d", breakout(frameskip=2))
    settings = f"""
        agent=bc network=atari_cnn env.id=ALE/Breakout-v5 dataset.source={source} dataset.holdout=0
        trainer.max_opts=1 agent.batch_size=2 evaluation.episodes=0 logger=none compile=false
    """.split()
    border_hydra.train([*settings, f"hydra.run.dir={tmp_path / 'first'}"])
    [advice] = re.findall(r"at 2 frame.* is 4\. Add (\S+)\.", capsys.readouterr().err)
    border_hydra.train([*settings, advice, f"hydra.run.dir={tmp_path / 'second'}"])
    assert "frame_skip" not in capsys.readouterr().err


def test_ram_stays_as_it_is(tmp_path):
    recorded, replayed = recorded_and_replayed(record(tmp_path / "d", breakout(obs_type="ram", frameskip=3)))
    np.testing.assert_array_equal(recorded, replayed)


@pytest.mark.parametrize("scale", [1, 255])
def test_pictures_in_floats_keep_their_brightness(scale):
    assert (as_frame_stacks(np.full((1, 84, 84), 200 / scale), 1) == 200).all()
