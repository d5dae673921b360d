"""What every agent promises the engine, the examples included."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from border_hydra.agents import Acted
from border_hydra.agents.core.batch import batch_type
from border_hydra.agents.core.weights import load_weights, save_weights
from border_hydra.engine.members import map_members
from border_hydra.envs.spaces import Spaces
from border_hydra.torch_internals import one_dnn
from tests.agents.helpers import (
    CONTINUOUS,
    DISCRETE,
    EXAMPLES,
    PIXELS,
    make_agent,
    make_batch,
    make_noise,
    shaken,
)

EPSILON = {"kind": "epsilon_greedy", "eps_start": 0.9, "eps_final": 0.5, "final_step": 20}
RESIDUAL = {"_target_": "residual_mlp.ResidualMlp", "kwargs": {"width": 8, "blocks": 1}}
CNN = {"kind": "cnn", "units": [8], "image_features": 4}
CLIPS = {"double_dqn": True, "clip_reward": 1.0, "clip_td_err": [0.2, 0.7], "critic_loss": "smooth_l1"}
LIMITS = {"min_log_std": -0.1, "max_log_std": 0.1, "action_limit": {"action_min": -0.5, "action_max": 0.5}}
SEEN = {"a": Box(-1, 1, (2,)), "critic": Box(-1, 1, (3,)), "grid": Box(0, 1, (5, 5, 2))}
PRIVILEGED = Spaces(Dict(SEEN), CONTINUOUS.action, privileged=["critic"], image_leaves=[2])
MIXED = Spaces(DISCRETE.observation, Dict(amount=CONTINUOUS.action, choice=Discrete(3)))
TANH = {"action_limit": {"kind": "tanh"}}
CASES = {
    "bc-discrete": ({"kind": "bc"}, DISCRETE, {}),
    "bc-continuous": ({"kind": "bc", "action_type": "continuous"}, CONTINUOUS, {}),
    "dqn": ({"kind": "dqn", "discount_factor": 0.9, "explorer": EPSILON} | CLIPS, DISCRETE, {}),
    "dqn-pixels": ({"kind": "dqn"}, PIXELS, {"network": {"kind": "atari_cnn"}}),
    "iqn": ({"kind": "iqn", "discount_factor": 0.9, "sample_percents_act": "uniform8"}, DISCRETE, {}),
    "sac-fix": (
        {"kind": "sac", "gamma": 0.9, "ent_coef_mode": {"alpha": 0.2}},
        CONTINUOUS,
        {"actor": LIMITS},
    ),
    "sac-auto": (
        {"kind": "sac", "ent_coef_mode": {"kind": "auto", "target_entropy": -1.0}},
        CONTINUOUS,
        {
            "actor": {"action_limit": {"kind": "tanh", "action_scale": 0.5}},
            "network": {"units": [8], "layer_norm": True},
        },
    ),
    "sac-discrete": ({"kind": "sac", "ent_coef_mode": {"kind": "auto", "entropy_share": 0.4}}, DISCRETE, {}),
    "sac-pixels": ({"kind": "sac"}, Spaces(PIXELS.observation, CONTINUOUS.action), {"network": CNN}),
    "sac-own-network": ({"kind": "sac"}, CONTINUOUS, {"network": RESIDUAL}),
    "awac": (
        {"kind": "awac", "gamma": 0.9, "inv_lambda": 2.0, "exp_adv_max": 1.1},
        CONTINUOUS,
        {"actor": {"kind": "mlp3"}},
    ),
    "iql": (
        {"kind": "iql", "gamma": 0.9, "tau_iql": 0.8, "inv_lambda": 2.0, "adv_softmax": True},
        CONTINUOUS,
        {"actor": {"action_limit": {"kind": "tanh"}}},
    ),
    "iql-discrete": ({"kind": "iql", "gamma": 0.9, "tau_iql": 0.8, "inv_lambda": 2.0}, DISCRETE, {}),
    "flow-bc": ({"kind": "flow_bc", "chunk": 2, "flow_steps": 2}, CONTINUOUS, {}),
    "td3": (
        {"kind": "td3", "gamma": 0.9, "target_std": 0.3, "explore_std": 0.2},
        CONTINUOUS,
        {"actor": TANH},
    ),
    "tqc": ({"kind": "tqc", "n_quantiles": 4, "n_dropped": 1}, CONTINUOUS, {"actor": TANH}),
    "crossq": ({"kind": "crossq"}, CONTINUOUS, {"network": {"units": [8], "batch_renorm": True}}),
    "xqc": (
        {"kind": "xqc"},
        CONTINUOUS,
        {"network": {"kind": "xqc", "units": [8]}, "critic": {"n_atoms": 11}},
    ),
    "td3-categorical": ({"kind": "td3"}, CONTINUOUS, {"actor": TANH, "critic": {"n_atoms": 11}}),
    "sac-dynamics": ({"kind": "sac"}, CONTINUOUS, {"critic": {"dynamics_units": [8, 4]}}),
    "td3-dynamics-pixels": (
        {"kind": "td3"},
        Spaces(PIXELS.observation, CONTINUOUS.action),
        {"network": CNN, "actor": TANH, "critic": {"dynamics_units": [4]}},
    ),
    "redq": ({"kind": "sac", "actor_value": "mean"}, CONTINUOUS, {"critic": {"n_nets": 4, "n_min": 2}}),
    "droq": ({"kind": "sac"}, CONTINUOUS, {"network": {"units": [8], "dropout": 0.1, "layer_norm": True}}),
    "simba": ({"kind": "sac"}, CONTINUOUS, {"network": {"kind": "simba", "units": [8]}}),
    "dqn-dueling": ({"kind": "dqn", "dueling": True}, DISCRETE, {}),
    "iqn-dueling": ({"kind": "iqn", "dueling": True}, DISCRETE, {}),
    "own-qr-dqn": ({"_target_": "qr_dqn.QrDqn", "gamma": 0.9, "epsilon": 0.5}, DISCRETE, {}),
    "td3-bc": ({"kind": "td3_bc", "gamma": 0.9, "alpha": 2.0}, CONTINUOUS, {"actor": TANH}),
    "cql": (
        {"kind": "cql", "gamma": 0.9, "conservative_weight": 2.0, "n_action_samples": 3},
        CONTINUOUS,
        {"actor": LIMITS},
    ),
    "cql-discrete": ({"kind": "cql", "conservative_weight": 2.0, "explorer": EPSILON}, DISCRETE, {}),
    "pqn": ({"kind": "pqn", "gamma": 0.9, "q_lambda": 0.5, "explorer": EPSILON}, DISCRETE, {}),
    "pqn-pixels": ({"kind": "pqn", "dueling": True}, PIXELS, {"network": CNN | {"conv_norm": True}}),
    "ppo": ({"kind": "ppo", "ent_coef": 0.1, "log_std_init": -0.5}, CONTINUOUS, {}),
    "ppo-mixed-adaptive": ({"kind": "ppo", "desired_kl": 0.02}, MIXED, {}),
    "bc-mixed": ({"kind": "bc", "action_type": None}, MIXED, {}),
    "ppo-privileged": ({"kind": "ppo"}, PRIVILEGED, {"network": CNN}),
    "td3-privileged": ({"kind": "td3"}, PRIVILEGED, {"network": CNN, "actor": TANH}),
    "cql-pixels": ({"kind": "cql"}, Spaces(PIXELS.observation, CONTINUOUS.action), {"network": CNN}),
}


def scaled(data, factor):
    """The same config with every float changed."""
    if isinstance(data, dict):
        return {key: scaled(value, factor) for key, value in data.items()}
    if isinstance(data, list):
        return [scaled(value, factor) for value in data]
    return data * factor if isinstance(data, float) else data


@pytest.fixture(params=CASES)
def build(request, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    agent, spaces, sections = CASES[request.param]
    return lambda seed=0, factor=1: make_agent(
        scaled(agent, factor), spaces, seed, **scaled(sections, factor)
    )


def inputs_for(agent, size=16):
    noise = {f"update.{k}": v for k, v in make_noise(agent.update_noise(), size).items()}
    noise |= {f"explore.{k}": v for k, v in make_noise(agent.explore_noise(), size).items()}
    spec, generator = agent.data_spec(), torch.Generator().manual_seed(0)
    declared = {
        name: torch.rand(size, *spec.fields(agent.spaces)[name].shape, generator=generator)
        for name in spec.added(agent.spaces)
    }
    return make_batch(agent.spaces, size)._asdict() | declared | noise | {"env_steps": torch.tensor(10.0)}


def everything(agent, inputs):
    """All that an agent computes, as one flat dict."""
    kind = batch_type(agent.data_spec().added(agent.spaces))
    batch = kind(*(inputs[name] for name in kind._fields))
    update, explore = (
        {name.removeprefix(use): value for name, value in inputs.items() if name.startswith(use)}
        for use in ("update.", "explore.")
    )
    results = {"act": agent.act(batch.obs), "explore": agent.explore(batch.obs, explore, inputs["env_steps"])}
    results = {name: each.action if isinstance(each, Acted) else each for name, each in results.items()}
    for phase in agent.phases():
        loss = phase.loss(batch, update)
        results |= {f"loss_{phase.name}": loss.value, **loss.metrics}
        if loss.priorities is not None:
            results["priorities"] = loss.priorities
    return results


def tensors_of(agent):
    return {name: t.detach().clone() for name, t in (*agent.named_parameters(), *agent.named_buffers())}


def test_the_seed_alone_sets_the_weights(build):
    state = torch.get_rng_state()
    first = build(seed=3).state_dict()
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(1)
    assert_close(build(seed=3).state_dict(), first, rtol=0, atol=0)
    assert any(not torch.equal(tensor, first[name]) for name, tensor in build(seed=4).state_dict().items())


@pytest.mark.parametrize("size", [1, 16])
def test_losses_and_acting_are_pure_and_well_shaped(build, size):
    agent = build()
    inputs, weights, state = inputs_for(agent, size), tensors_of(agent), torch.get_rng_state()
    results = everything(agent, inputs)
    assert torch.equal(state, torch.get_rng_state())
    assert_close(tensors_of(agent), weights, rtol=0, atol=0)
    assert_close(inputs, inputs_for(agent, size), rtol=0, atol=0)

    for name in ("act", "explore"):
        action = results.pop(name).detach()
        assert (action.shape, action.dtype) == (inputs["action"].shape, inputs["action"].dtype)
        if agent.spaces.discrete:
            assert np.isin(action, range(3)).all()
    if agent.targets() or "priorities" in results:
        priorities = results.pop("priorities")
        assert priorities.shape == (size,) and (priorities >= 0).all() and not priorities.requires_grad
    assert all(value.shape == () and value.isfinite() for value in results.values())


@pytest.mark.parametrize("traced", [False, pytest.param(True, marks=pytest.mark.slow)])
@one_dnn(False)  # it rounds a pack's convolutions otherwise, and one ReLU that flips moves a gradient
def test_a_pack_gives_each_member_its_own_results_and_gradients(build, traced):
    # The members differ in weights and in every float of the config, and run the first one's code.
    agents = [shaken(build()), shaken(build(seed=1, factor=0.5))]
    inputs = inputs_for(agents[0])
    trained = [name for name, parameter in agents[0].named_parameters() if parameter.requires_grad]

    def total(results):
        return sum(value.sum() for name, value in results.items() if name.startswith("loss_"))

    def pack(weights, inputs):
        def loss(parameters):
            results = map_members(agents[0], everything, weights | parameters, inputs)
            return total(results), results

        return torch.func.grad(loss, has_aux=True)({name: weights[name] for name in trained})

    def stack(members):
        return {name: torch.stack([member[name] for member in members]) for name in members[0]}

    weights, both = [tensors_of(agent) for agent in agents], stack([inputs, inputs])
    call = make_fx(pack)(stack(weights[::-1]), both) if traced else pack
    gradients, results = call(stack(weights), both)
    for i, agent in enumerate(agents):
        alone = everything(agent, inputs)
        assert_close({name: value[i] for name, value in results.items()}, alone, rtol=1e-3, atol=1e-4)
        total(alone).backward()
        for name in trained:
            expected = agent.get_parameter(name).grad
            assert_close(
                gradients[name][i], expected, rtol=1e-3, atol=1e-4 * (1 + expected.abs().max().item())
            )


def test_every_parameter_is_trained_by_one_group_or_follows_as_a_target(build):
    agent = build()
    results = everything(agent, inputs_for(agent))
    claimed = []
    for phase in agent.phases():
        parameters = [parameter for group in phase.groups for parameter in group.parameters]
        gradients = torch.autograd.grad(results[f"loss_{phase.name}"], parameters)
        assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)
        claimed += parameters
    for target in agent.targets():
        assert_close(list(target.target), list(target.online), rtol=0, atol=0)
        assert not any(parameter.requires_grad for parameter in target.target)
        assert any(target.tau is buffer for buffer in agent.buffers())
        claimed += target.target
    assert sorted(map(id, claimed)) == sorted(map(id, agent.parameters()))
    assert len(agent.configure_optimizers()) == sum(len(phase.groups) for phase in agent.phases())


def test_save_and_load_agree(build, tmp_path):
    saved, loaded = shaken(build()), build(seed=1)
    save_weights(saved, tmp_path)
    load_weights(loaded, tmp_path)
    assert_close(tensors_of(loaded), tensors_of(saved), rtol=0, atol=0)
