"""Whether a log's actions are choices or amounts, and how a policy gives them back."""

import json
import runpy

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import border_hydra
from border_hydra.commands.main import main
from border_hydra.config.agents import BcConfig, CqlConfig, DqnConfig, IqlConfig, Td3BcConfig
from border_hydra.config.run import ColumnsConfig, DatasetConfig
from border_hydra.datasets.formats.in_memory import InMemory
from border_hydra.datasets.inferred_spaces import infer_spaces
from border_hydra.envs.spaces.labels import Labels
from border_hydra.errors import InputError
from tests.training import tiny

pd = pytest.importorskip("pandas")

RNG = np.random.default_rng(0)
STOCK = RNG.random(600)
THREE, ITEMS = np.arange(600) % 3, RNG.permutation(600) % 200
ORDERS = np.rint(200 * (STOCK - STOCK.min()) / np.ptp(STOCK)).astype(int)
TEXT = np.array(["open", "shut"] * 300)


def box(low, high):
    return Box(np.float32(low), np.float32(high))


def inferred(columns, agent, told=None):
    log = pd.DataFrame({"obs": STOCK, "reward": 0} | columns)
    config = DatasetConfig(columns=ColumnsConfig(actions=tuple(columns)), actions=told)
    return infer_spaces([InMemory("log", log)], config, agent, True).action


@pytest.mark.parametrize(
    ("columns", "agent", "told", "space"),
    [
        ({"a": THREE}, IqlConfig(), None, Discrete(3)),
        ({"a": THREE * 1.0}, BcConfig(), None, Discrete(3)),
        ({"a": THREE * 12.0}, BcConfig(), None, box([0], [24])),
        ({"a": THREE}, Td3BcConfig(), None, box([0], [2])),
        ({"a": THREE}, BcConfig(), "amounts", box([0], [2])),
        ({"a": THREE * 1.0}, BcConfig(), "as_written", box([0], [2])),
        ({"a": ORDERS}, IqlConfig(), None, box([0], [200])),
        ({"a": ITEMS}, DqnConfig(), None, Discrete(200)),
        ({"a": ITEMS}, IqlConfig(), "choices", Discrete(200)),
        ({"a": THREE, "b": THREE % 2}, CqlConfig(), None, MultiDiscrete([3, 2])),
        ({"a": THREE, "b": THREE % 2}, CqlConfig(), "as_written", box([0, 0], [2, 1])),
        ({"a": THREE / 4, "b": THREE % 2}, BcConfig(), None, box([0, 0], [0.5, 1])),
        (
            {"b": TEXT, "a": THREE},
            CqlConfig(),
            None,
            Dict([("b", Labels(["open", "shut"])), ("a", Discrete(3))]),
        ),
        ({"a": THREE / 4, "b": TEXT}, BcConfig(), None, Dict(a=box([0], [0.5]), b=Labels(["open", "shut"]))),
    ],
)
def test_the_key_the_agent_or_the_data_settles_it(columns, agent, told, space):
    assert inferred(columns, agent, told) == space


@pytest.mark.parametrize(
    ("columns", "told", "message"),
    [
        ({"a": ITEMS}, None, "200 different whole numbers.*dataset.actions=choices"),
        ({"a": STOCK}, "choices", "has fractions"),
        ({"a": THREE % 2, "b": 1 - THREE % 2}, None, "look one-hot"),
    ],
)
def test_two_readings_are_refused(columns, told, message):
    with pytest.raises(InputError, match=message):
        inferred(columns, IqlConfig(), told)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["bc", "iql"])
def test_several_columns_of_choices_come_back_by_name_from_every_form_of_the_policy(agent, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    heat, flow = RNG.uniform(-1, 1, (2, 600))
    log = pd.DataFrame(
        {"heat": heat, "flow": flow, "valve": np.where(heat > 0, "open", "shut"), "fan": 2 * (flow > 0)}
    )
    log.assign(**{"reward": 1.0} if agent == "iql" else {}).to_csv(tmp_path / "log.csv")
    given = ["dataset.columns.observations=[heat,flow]", "dataset.columns.actions=[valve,fan]"]
    given += [
        "trainer.max_opts=150",
        "optimizer.lr=0.03",
        "agent.batch_size=64",
        "dataset.episode_ends=every_row",
    ]
    run = tiny.train(tmp_path / "run", f"agent={agent}", f"dataset.source={tmp_path}/log.csv", *given).run_dir
    assert border_hydra.load_policy(run)({"heat": 0.7, "flow": -0.7}) == {"valve": "open", "fan": 0}
    for kind in ("onnx", "numpy"):
        assert main(["export", str(run), "--format", kind, "--out", str(tmp_path / kind)]) == 0
    policy = runpy.run_path(str(tmp_path / "numpy/policy.py"))["Policy"]()
    assert (policy.columns, policy.action_columns) == (["heat", "flow"], ["valve", "fan"])
    assert policy({"heat": -0.7, "flow": 0.7}) == {"valve": "shut", "fan": 2}
    session = runtime.InferenceSession(tmp_path / "onnx")
    named = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert named == {"columns": ["heat", "flow"], "action_columns": ["valve", "fan"]}
    found = session.run(["action.valve", "action.fan"], {"obs": np.float32([[0.7, 0.7]])})
    assert [each.tolist() for each in found] == [["open"], [2]]
