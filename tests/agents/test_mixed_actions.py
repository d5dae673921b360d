"""Actions that are a Dict or a Tuple: of choices and amounts, or of one kind alone."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.vector.utils import batch_space, iterate
from torch import distributions
from torch.testing import assert_close

import border_hydra
from border_hydra.commands.main import main
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from tests.agents.helpers import make_agent, make_batch, make_noise, shaken
from tests.agents.tasks import Courier
from tests.export.test_policy_export import export, numpy_policy
from tests.interop.runs import make_run, observations
from tests.training.tiny import PPO, interrupted_and_resumed, train, weights

COURIER = "env.id=tests.agents.tasks:Courier-v0"
OBS = Box(-3, 3, (4,))
PAIR = Tuple([Discrete(3, start=-1), Box(0, 9, (), np.int64)])
MIXED = Dict(
    [("z", Box(-1, 5, (2, 1), np.float64)), ("pair", PAIR), ("m", MultiDiscrete([2, 4], start=[1, 0]))]
)
CHOICES = Dict([("z", Discrete(3, start=2)), ("a", Tuple([MultiBinary(2)]))])
AMOUNTS = Tuple([Box(0, 1, (2,)), Dict(x=Box(-9, -5, (1, 1)))])
SMALL = "network.units=[16] optimizer.lr=0.02 logger=none compile=false device=cpu trainer.eval_interval=null"


def numbers(space, action):
    return gym.spaces.flatten(space, action)


def test_an_action_is_encoded_as_its_choices_from_0_and_then_its_amounts():
    actions = Spaces(OBS, MIXED).actions
    action = {"m": [2, 3], "pair": (-1, 7), "z": [[0.5], [4]]}
    assert actions.encode([action]).tolist() == [[0, 1, 3, 0.5, 4, 7]]
    assert (actions.kind, actions.dim) == ("mixed", 3 + 2 + 4 + 3)
    decoded = actions.decode(np.float32([2, 0, 1, -8, 2.5, 3.6]))
    assert list(decoded) == ["z", "pair", "m"] and MIXED.contains(decoded)
    assert (decoded["z"].tolist(), decoded["pair"], decoded["m"].tolist()) == ([[-1], [2.5]], (1, 4), [1, 1])


@pytest.mark.parametrize(
    ("space", "combined", "kind"),
    [
        (MIXED, False, "mixed"),
        (CHOICES, False, "multi_discrete"),
        (CHOICES, True, "discrete"),
        (AMOUNTS, False, "continuous"),
    ],
)
def test_random_actions_are_of_the_space_alone_and_as_a_vector_environments_batch(space, combined, kind):
    spaces = Spaces.from_json(Spaces(OBS, space, combined=combined).to_json())
    rng, actions = np.random.default_rng(0), spaces.actions
    drawn = np.array([spaces.random_action(rng) for _ in range(60)])
    each, batch = list(actions.decode_each(drawn)), actions.decode_batch(drawn)
    assert actions.kind == kind and all(map(space.contains, each)) and batch_space(space, 60).contains(batch)
    flat = np.array([numbers(space, action) for action in each])
    assert np.ptp(flat, axis=0).all()
    np.testing.assert_array_equal([numbers(space, a) for a in iterate(batch_space(space, 60), batch)], flat)
    for given in (each, batch):  # a whole amount has been rounded
        np.testing.assert_allclose(actions.encode(given), drawn, atol=0.5 * (space is MIXED))


def test_a_part_that_is_no_number_and_an_empty_action_are_refused():
    with pytest.raises(InputError, match=r"action\['a'\]\[1\]: Actions must be"):
        Spaces(OBS, Dict(a=Tuple([Discrete(2), Text(3)])))
    with pytest.raises(InputError, match="is empty"):
        Spaces(OBS, Dict())


def test_ppos_parts_are_independent_and_bcs_losses_add_up():
    spaces = Spaces(OBS, MIXED, action_range=[[-1, -1, -1, -1, -1, 0], [1, 1, 1, 5, 5, 9]])
    batch, pi = make_batch(spaces), shaken(make_agent({"kind": "ppo"}, spaces)).net.pi
    bc = shaken(make_agent({"kind": "bc", "action_type": None}, spaces))
    out = bc.policy_model(batch.obs)
    parts = [distributions.Categorical(logits=logits) for logits in out[:, :9].split([3, 2, 4], dim=1)]
    gaussian = distributions.Normal(out[:, 9:], pi.amounts.log_std.exp())
    centre, half = torch.tensor([[2, 2, 4.5], [3, 3, 4.5]])
    amounts = (batch.action[:, 3:] - centre) / half
    chosen = sum(part.log_prob(batch.action[:, i]) for i, part in enumerate(parts))
    assert_close(pi.log_prob(out, batch.action), chosen + gaussian.log_prob(amounts).sum(dim=1))
    assert_close(pi.entropy(out), sum(part.entropy() for part in parts) + gaussian.entropy().sum(dim=1))
    errors = (out[:, 9:] - amounts).square().mean(dim=1) - chosen
    assert_close(bc.policy_loss(batch, {}).value, (batch.weight * errors).mean())

    noise = make_noise(make_agent({"kind": "ppo"}, spaces).explore_noise(), 20_000)
    drawn = pi.sample(out[:1].expand(20_000, -1), noise["choices"], noise["amounts"])
    assert_close(drawn[:, 2].long().bincount() / 20_000, parts[2].probs[0], atol=0.015, rtol=0)
    assert_close(drawn[:, 3:].mean(dim=0), centre + half * gaussian.mean[0], atol=0.15, rtol=0)
    assert_close(drawn[:, 3:].std(dim=0), half * gaussian.stddev[0], atol=0, rtol=0.03)


@pytest.mark.parametrize("agent", ["sac", "dqn", "td3"])
def test_other_agents_are_refused(agent, tmp_path):
    with pytest.raises(InputError, match=rf"agent={agent} needs .* actions, but .* has Dict.*Try agent=ppo"):
        train(tmp_path, f"agent={agent}", COURIER)


class OneKind(gym.Env):
    observation_space = OBS

    def __init__(self, space):
        self.action_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(4, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.np_random.random(4, np.float32), 1.0, False, False, {}


gym.register("OnlyChoices-v0", OneKind, kwargs={"space": CHOICES})
gym.register("OnlyAmounts-v0", OneKind, kwargs={"space": AMOUNTS})


@pytest.mark.parametrize(("agent", "env"), [("dqn", "OnlyChoices-v0"), ("sac", "OnlyAmounts-v0")])
def test_parts_of_one_kind_suit_the_agents_of_that_kind(agent, env, tmp_path):
    train(tmp_path, f"agent={agent}", f"env.id={env}", "trainer.max_opts=5", "evaluation.epsilon=0.5")
    policy, obs = border_hydra.load_policy(tmp_path), np.zeros(4)
    assert policy.spaces.action.contains(policy(obs)) and np.isfinite(policy.q_values(obs, policy(obs)))


def assert_near_the_best(policy, masked=False):
    masks = {"mask": [[*(np.arange(3) != (state + 1) % 3), 1, 1] for state in range(3)]} if masked else {}
    actions = policy.batch([0, 1, 2], **masks)
    assert (actions["vehicle"].tolist(), actions["how"][1].tolist()) == ([5, 6, 7], [[0], [1], [0]])
    np.testing.assert_allclose(actions["how"][0], [[150], [200], [250]], atol=25)


@pytest.mark.slow
@pytest.mark.parametrize("masked", [False, True], ids=["free", "masked"])
def test_ppo_learns_them_and_bc_learns_them_from_what_it_collects(masked, tmp_path):
    given = "agent=ppo agent.n_epochs=4 trainer.opt_interval=256 trainer.max_opts=14 evaluation.epsilon=0.3"
    given += f" {COURIER} +env.kwargs.masked={masked} {SMALL} hydra.run.dir={tmp_path}/ppo"
    border_hydra.train(given.split())
    assert_near_the_best(border_hydra.load_policy(tmp_path / "ppo", "last", trust=True), masked)
    options = ("--steps", "40", "--epsilon", "0.05", "--trust")
    assert main(["collect", str(tmp_path / "ppo"), "--out", str(tmp_path / "data"), *options]) == 0
    given = f"agent=bc dataset.source={tmp_path}/data trainer.max_opts=80 {SMALL} hydra.run.dir={tmp_path}/bc"
    assert border_hydra.train(given.split(), trust=True).score > 2.8  # about 1.3 by chance


def logged(states):
    best = [Courier().best(state) for state in states]
    how = {str(i): np.array([action["how"][i] for action in best]) for i in range(2)}
    columns = {"observations": states, "rewards": np.ones(len(states)), "terminals": np.ones(len(states))}
    return columns | {"actions": {"how": how, "vehicle": np.array([action["vehicle"] for action in best])}}


def test_bc_learns_them_from_arrays_in_memory(tmp_path):
    data, given = logged(np.arange(30) % 3), f"agent=bc trainer.max_opts=80 {SMALL} hydra.run.dir={tmp_path}"
    border_hydra.train(f"{given}/known {COURIER}".split(), dataset=data)
    assert_near_the_best(border_hydra.load_policy(tmp_path / "known", "last", trust=True))

    border_hydra.train(f"{given}/inferred".split(), dataset=data)
    policy = border_hydra.load_policy(tmp_path / "inferred", "last")
    assert policy.spaces.action == Dict(how=Dict({"0": Box(150, 250), "1": Discrete(2)}), vehicle=Discrete(8))
    assert policy.spaces.held == (0, 1, 7, 8, 9, 10)  # the data has none of the vehicles 0 to 4
    action = policy([1.0])
    assert (action["vehicle"], action["how"]["1"], action["how"]["0"][0]) == (6, 1, pytest.approx(200, abs=5))


def test_a_choice_that_the_space_lacks_is_refused_by_its_column(tmp_path):
    data = logged(np.arange(6) % 3)
    data["actions"]["how"]["1"][4] = 2
    with pytest.raises(InputError, match=r"'actions/how/1', row 4 holds 2"):
        border_hydra.train(f"agent=bc {COURIER} {SMALL} hydra.run.dir={tmp_path}".split(), dataset=data)


def test_the_amounts_units_change_no_bit(tmp_path):
    for unit in (1, 2.0**-20):
        train(tmp_path / str(unit), *PPO, COURIER, f"env.kwargs.unit={unit:.30f}", "trainer.max_opts=2")
    assert weights(tmp_path / "1") == weights(tmp_path / str(2.0**-20))


@pytest.mark.slow
def test_they_compile_pack_and_resume_exactly(tmp_path, caplog):
    given = (*PPO, COURIER, "env.kwargs.masked=true", "trainer.max_opts=3", "compile=true", "n_seeds=2")
    cut, whole = interrupted_and_resumed(tmp_path, [("env step", 13), ("update", 8)], *given)
    assert cut == whole and "eagerly" not in caplog.text


EXPORTED = {
    "ppo": (Spaces(OBS, MIXED, masks="info"), "ppo"),
    "bc": (Spaces(OBS, MIXED, action_range=[[-1, -1, -1, -1, -1, 0], [1, 1, 1, 5, 5, 9]]), "bc"),
    "dqn": (Spaces(OBS, CHOICES, combined=True), "dqn"),
    "sac": (Spaces(OBS, AMOUNTS), "sac"),
}


@pytest.mark.parametrize(
    ("case", "format"),
    [*((case, "numpy") for case in EXPORTED), pytest.param("ppo", "onnx", marks=pytest.mark.slow)],
)
def test_an_export_gives_each_part(case, format, tmp_path):
    spaces, agent = EXPORTED[case]
    run, space = make_run(tmp_path / "run", spaces, agent), spaces.action
    obs, masks = np.array(observations(spaces, 7)), {}
    if spaces.masks:
        masks = {"mask": np.random.default_rng(0).random((7, 9)) < 0.6}
    expected = border_hydra.load_policy(run).batch(obs, **masks)
    assert export(run, format, tmp_path / "out") == 0
    if format == "numpy":
        exported = numpy_policy(tmp_path / "out/policy.py")
        found, first = exported(obs, **masks), exported(obs[0], *(each[0] for each in masks.values()))
        np.testing.assert_allclose(
            numbers(space, first), numbers(space, next(iterate(batch_space(space, 7), found))), atol=1e-5
        )
    else:
        names = ["action.z", "action.pair.0", "action.pair.1", "action.m"]
        z, *pair, m = onnxruntime.InferenceSession(tmp_path / "out").run(names, {"obs": obs} | masks)
        found = {"z": z, "pair": tuple(pair), "m": m}
    many = batch_space(space, 7)
    assert type(found) is type(expected)
    np.testing.assert_allclose(numbers(many, found), numbers(many, expected), atol=1e-5)


def test_borders_files_cannot_hold_them(tmp_path, capsys):
    assert export(make_run(tmp_path / "run", Spaces(OBS, MIXED), "bc"), "border", tmp_path / "out") == 2
    assert "its actions are one array" in capsys.readouterr().err
