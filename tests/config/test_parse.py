from dataclasses import dataclass
from enum import Enum

import pytest

from border_hydra.config.agents import DqnConfig
from border_hydra.config.parse import parse
from border_hydra.config.parts import NetworkConfig
from border_hydra.config.run import CheckpointConfig, DatasetConfig, TrainerConfig
from border_hydra.errors import InputError


@pytest.mark.parametrize("written", [100000, 1e5, "1e5", 100000.0, "100_000"])
def test_a_whole_number_may_be_written_as_a_float(written):
    value = parse(TrainerConfig, {"max_opts": written}).max_opts
    assert value == 100_000 and type(value) is int


@pytest.mark.parametrize("written", [None, 0, "0", 18446744073709551615, "never", "off"])
def test_every_spelling_of_never(written):
    assert parse(TrainerConfig, {"eval_interval": written}).eval_interval is None


@pytest.mark.parametrize("written", [1.5, -1, True, "ten", float("nan"), float("inf"), 1e30, [1], {"a": 1}])
def test_what_is_not_a_count_is_refused(written):
    with pytest.raises(InputError, match=r"trainer\.max_opts=.* must be a whole number"):
        parse(TrainerConfig, {"max_opts": written}, "trainer")


@pytest.mark.parametrize(("written", "value"), [("off", False), ("no", False), ("Yes", True), (True, True)])
def test_switches_take_the_usual_words(written, value):
    assert parse(CheckpointConfig, {"buffer": written}).buffer is value


def test_border_spellings_of_variants():
    config = parse(DqnConfig, {"critic_loss": "SmoothL1", "explorer": "EpsilonGreedy"})
    assert (config.critic_loss, config.explorer.kind) == ("smooth_l1", "epsilon_greedy")
    assert parse(NetworkConfig, {"activation_out": None}).activation_out == "none"
    assert parse(NetworkConfig, {"activation_out": "ReLU"}).activation_out == "relu"


def test_lists_become_tuples_and_one_value_is_a_list_of_one():
    assert parse(NetworkConfig, {"units": [64.0, 32]}).units == (64, 32)
    assert parse(NetworkConfig, {"units": 64}).units == (64,)
    assert parse(DatasetConfig, {"source": "a"}).source == "a"
    assert parse(DatasetConfig, {"source": ["a", "b"]}).source == ("a", "b")


def test_a_users_dataclass_with_a_required_field_an_enum_and_a_list():
    class Noise(Enum):
        GAUSSIAN = 1

    @dataclass
    class Mine:
        noise: Noise
        scales: list[float] | None = None

    assert parse(Mine, {"noise": "gaussian", "scales": [1, "2e-1"]}) == Mine(Noise.GAUSSIAN, [1.0, 0.2])
    with pytest.raises(InputError, match=r"agent\.noise is not set"):
        parse(Mine, {}, "agent")
