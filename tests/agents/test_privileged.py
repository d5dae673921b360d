"""Keys of an observation that only critics see."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from torch.testing import assert_close

import border_hydra
from border_hydra.agents.core import acting
from border_hydra.agents.core.compatibility import spaces_for_agent
from border_hydra.agents.dqn import Dqn
from border_hydra.agents.sac import Sac
from border_hydra.config.agents import DqnConfig
from border_hydra.config.compose.composer import compose
from border_hydra.config.resolve import resolve
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from tests.agents.helpers import make_agent, make_noise, shaken
from tests.agents.scaled import normalised
from tests.agents.test_contract import everything, inputs_for
from tests.export.test_policy_export import export, numpy_policy, onnx_policy, stacked
from tests.interop.runs import make_run, observations
from tests.training.tiny import PPO, interrupted_and_resumed, train

SOWING = ("env.id=tests.agents.tasks:Sowing-v0", "env.privileged=[critic]")
AMOUNTS, GRID = Box(-2, 2, (2,)), Box(0, 1, (5, 5, 2))
# In sorted order, the keys fill the columns 0-1, 2-4, 5-54, 55-104 and 105-107.
KEYS = Dict(a=Box(-1, 1, (2,)), b=Discrete(3), c=GRID, d=GRID, e=Box(-1, 1, (3,)))
HIDDEN = np.r_[2:5, 55:105]
MLP, CNN = {"units": [8]}, {"kind": "cnn", "units": [8], "image_features": 4}
MEMORY = {"memory": "gru", "memory_size": 4}
CASES = {
    **{kind: (kind, AMOUNTS, MLP) for kind in ("sac", "td3", "tqc", "crossq", "awac", "iql", "cql")},
    **{kind: (kind, AMOUNTS, MLP) for kind in ("td3_bc", "rebrac", "ppo")},
    **{f"{kind}-images": (kind, AMOUNTS, CNN) for kind in ("sac", "iql", "cql", "ppo")},
    "discrete-sac": ("sac", Discrete(3), MLP),
    "discrete-sac-images": ("sac", Discrete(3), CNN),
    "ppo-memory": ("ppo", AMOUNTS, MLP | MEMORY),
    "ppo-memory-images": ("ppo", Discrete(3), CNN | MEMORY),
}


class Watched(Sac):
    def explore(self, obs, noise, env_steps):
        return obs


@dataclass(frozen=True)
class ClaimsACritic(DqnConfig):
    privileged_critic = True


class Peeking(Dqn):
    config_class = ClaimsACritic


def privileged(action, network=MLP):
    return Spaces(KEYS, action, privileged=["b", "d"], image_leaves=[2, 3] * (network.get("kind") == "cnn"))


@pytest.mark.parametrize("case", CASES)
def test_critics_depend_on_every_column_and_actors_on_no_privileged_one(case):
    kind, action, network = CASES[case]
    agent = shaken(make_agent({"kind": kind}, privileged(action, network), network=network))
    obs = torch.randn(6, 108, generator=torch.Generator().manual_seed(0), requires_grad=True)
    if kind == "ppo":
        features = agent.net.features(obs, {"memory": torch.zeros(6, 8)})
        acted, values = (
            [agent.net.policy(features, None), *features.state.values()],
            agent.net.value(features),
        )
    else:
        acted = [agent.actor(obs) if isinstance(action, Discrete) else agent.act(obs)]
        values = agent.q_values(obs, torch.ones(6, 2))

    def read(outputs):
        (grad,) = torch.autograd.grad(sum(each.sum() for each in outputs), obs, retain_graph=True)
        return np.flatnonzero(grad.abs().sum(dim=0)).tolist()

    assert read([values]) == list(range(108))
    assert read(acted) == np.setdiff1d(np.arange(108), HIDDEN).tolist()
    assert not acting.reads_privileged(agent)
    if "memory" not in network:
        assert all(value.isfinite().all() for value in everything(agent, inputs_for(agent)).values())


def test_bc_does_not_see_them():
    agent = make_agent({"kind": "bc", "action_type": None}, privileged(AMOUNTS))
    assert next(agent.parameters()).shape == (8, 108 - len(HIDDEN))


def test_acting_is_given_zeros_in_their_place():
    agent = make_agent({"_target_": f"{__name__}.Watched"}, privileged(AMOUNTS))
    obs, noise = torch.rand(3, 108), make_noise(agent.explore_noise(), 3)
    given = acting.explore(agent, agent.data_spec(), obs, noise, torch.tensor(0.0), {}).action
    obs[:, HIDDEN] = 0
    assert_close(given, obs, rtol=0, atol=0)


def test_an_agent_of_ones_own_must_have_a_critic_and_an_actor_that_keeps_off_them():
    with pytest.raises(InputError, match="set privileged_critic = True"):
        make_agent({"_target_": "border_hydra.agents.dqn.Dqn"}, privileged(Discrete(2)))
    with pytest.raises(InputError, match=r"Peeking acts on b, d.*build_actor_network"):
        make_agent({"_target_": f"{__name__}.Peeking"}, privileged(Discrete(2)))


@pytest.mark.parametrize(
    ("given", "observation", "message"),
    [
        *(
            ((f"agent={kind}", "env.privileged=[b]"), KEYS, f"agent={kind} has none apart from the network")
            for kind in ("dqn", "pqn", "iqn", "cql")
        ),
        (("agent=ppo", "env.privileged=[bb]"), KEYS, "has no key bb. It has a, b, c, d, e"),
        (("agent=ppo", "env.privileged=[b]"), GRID, "names keys of a Dict observation"),
        (("agent=ppo", "env.privileged=[a,b,c,d,e]"), KEYS, "leaves the actor nothing"),
        (
            ("agent=ppo", "env.privileged=[action_mask]"),
            Dict(action_mask=MultiBinary(2), b=GRID),
            "hides action_mask",
        ),
    ],
)
def test_refusals(given, observation, message):
    with pytest.raises(InputError, match=message):
        spaces_for_agent(resolve(compose(given)), Spaces(observation, Discrete(2)))


def test_the_config_adds_to_what_the_spaces_have_and_names_keys_of_the_policys_observation():
    own = Dict(action_mask=MultiBinary(2), observation=AMOUNTS, secret=AMOUNTS)
    team = Spaces(
        Dict(observation=own, state=AMOUNTS), Discrete(2), privileged=["state"], policy_key="observation"
    )
    spaces = spaces_for_agent(resolve(compose(["agent=ppo", "env.privileged=[secret]"])), team)
    spaces = Spaces.from_json(spaces.to_json())
    assert (spaces.privileged, spaces.masks) == (("state", "observation.secret"), "observation")
    assert (spaces.obs_columns(privileged=True), spaces.mask_columns) == ([slice(4, 8)], slice(0, 2))


def test_weights_whose_actor_saw_a_key_cannot_start_a_run_that_hides_it(tmp_path):
    train(tmp_path / "first", "agent=sac", SOWING[0], "trainer.max_opts=2")
    with pytest.raises(InputError, match=r"names critic, but the actor of init\.run=.* sees it"):
        train(tmp_path / "second", "agent=sac", *SOWING, f"init.run={tmp_path / 'first'}")


def without_hidden(obs):
    return {key: obs[key] for key in "ace"}


MASKED = Dict(observation=Box(-1, 1, (5,)), action_mask=MultiBinary(4))
DEPLOYED = {
    "images": (privileged(AMOUNTS, CNN), "sac", CNN, without_hidden),
    "ppo": (privileged(AMOUNTS, CNN), "ppo", CNN, without_hidden),
    **{
        name: (
            Spaces(Dict(observation=own, state=GRID), action, privileged=["state"], policy_key="observation"),
            "ppo",
            MLP,
            lambda obs: obs["observation"],
        )
        for name, own, action in (("bare", Box(-1, 1, (5,)), AMOUNTS), ("bare-dict", MASKED, Discrete(4)))
    },
}


@pytest.mark.parametrize(
    ("case", "format"),
    [
        pytest.param(case, format, marks=pytest.mark.slow if format == "onnx" else ())
        for case in DEPLOYED
        for format in ("numpy", "onnx")
        if format == "numpy" or case in ("images", "bare")
    ],
)
def test_the_policy_and_its_exports_need_no_privileged_key_and_take_a_whole_observation(
    case, format, tmp_path
):
    spaces, agent, network, visible = DEPLOYED[case]
    spaces = normalised(spaces.replace(masks="observation" if spaces.mask_columns else None))
    run = make_run(tmp_path / "run", spaces, agent, network=network)
    policy, whole = border_hydra.load_policy(run), observations(spaces, 7)
    seen, expected = list(map(visible, whole)), policy.act(spaces.encode_each(whole), masks=None)
    if spaces.masks:
        masks = spaces.allowed(spaces.masks_in(encoded := spaces.encode_each(whole)))
        expected = policy.act(encoded, masks=masks)
    assert len(np.unique(expected, axis=0)) > 1
    assert export(run, format, tmp_path / "out") == 0
    found = [[policy(obs) for obs in each] for each in (whole, seen)]
    found += [policy.batch(each) for each in (whole, seen, stacked(whole), stacked(seen))]
    if format == "numpy":
        exported = numpy_policy(tmp_path / "out/policy.py")
        found += [exported(stacked(seen)), exported(stacked(whole))]
    else:
        found.append(onnx_policy(tmp_path / "out")(stacked(seen)))
    for actions in found:
        np.testing.assert_allclose(actions, expected, atol=1e-5)


def test_q_values_need_them_and_border_cannot_have_them(tmp_path, capsys):
    run = make_run(tmp_path / "run", privileged(AMOUNTS), "sac")
    policy, (obs,) = border_hydra.load_policy(run), observations(privileged(AMOUNTS), 1)
    assert policy.q_values(obs, policy(obs)) != policy.q_values(obs | {"d": 0 * obs["d"]}, policy(obs))
    with pytest.raises(InputError, match="the critics, which also see b, d"):
        policy.q_values(without_hidden(obs), policy(obs))
    assert export(run, "border", tmp_path / "out") == 2
    assert "Border cannot express env.privileged=[b,d]" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent",
    [("agent=sac",), (*PPO, "trainer.max_opts=3", "network.memory=gru", "agent.sequence_length=4")],
    ids=["sac", "ppo-memory"],
)
def test_it_compiles_packs_and_resumes_exactly(agent, tmp_path, caplog):
    cut, whole = interrupted_and_resumed(
        tmp_path, [("update", 8)], *agent, *SOWING, "compile=true", "n_seeds=2"
    )
    assert cut == whole and "eagerly" not in caplog.text


def test_it_learns_from_a_dataset_that_has_no_environment(tmp_path):
    sign, sown = np.random.default_rng(0).choice([-1.0, 1.0], (2, 60, 1))
    data = {"observations": {"policy": sign, "critic": sown}, "actions": sign, "rewards": sown[:, 0]}
    given = "agent=bc env.privileged=[critic] trainer.max_opts=60 optimizer.lr=0.02 network.units=[8]"
    given += f" logger=none compile=false device=cpu hydra.run.dir={tmp_path}"
    border_hydra.train(given.split(), dataset=data | {"terminals": np.arange(60) % 10 == 9})
    actions = border_hydra.load_policy(tmp_path, "last").batch({"policy": np.float32([[-1], [1]])})
    np.testing.assert_allclose(actions, [[-1], [1]], atol=0.1)


@pytest.mark.parametrize(
    "agent",
    [
        (
            "agent=ppo",
            "agent.gae_lambda=0",
            "agent.n_epochs=4",
            "trainer.opt_interval=256",
            "trainer.max_opts=8",
        ),
        pytest.param(("agent=sac", "trainer.max_opts=250", "critic.tau=0.1"), marks=pytest.mark.slow),
    ],
    ids=["ppo", "sac"],
)
def test_it_learns_what_one_step_of_a_plain_critic_cannot_show(agent, tmp_path):
    given = "agent.gamma=0.8 optimizer.lr=0.02 network.units=[16] trainer.eval_interval=null logger=none"
    given += f" compile=false device=cpu hydra.run.dir={tmp_path}"
    assert border_hydra.train([*agent, *SOWING, *given.split()]).score > 8  # of 10, and 0 by chance
