"""Every agent on PyTorch's `meta` device, where a tensor that was left on the CPU shows as on a GPU."""

import numpy as np
import pytest
import torch

from border_hydra.config.agents import REGISTRY
from border_hydra.engine import Engine
from border_hydra.engine.inputs import Inputs
from border_hydra.torch_internals import TorchDispatchMode, pytree
from tests.agents.helpers import CONTINUOUS, DISCRETE, make_agent
from tests.engine.toy import real_agents


class OneDevice(TorchDispatchMode):
    """CUDA's rule, which `meta` keeps only in part: of the CPU's tensors, only scalars may join."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        devices = {tensor.device.type for tensor in tensors if tensor.ndim or not tensor.is_cpu}
        assert len(devices) < 2 or func is torch.ops.aten.copy_.default, f"{func} mixes {devices}"
        return func(*args, **(kwargs or {}))


@pytest.fixture(autouse=True)
def _nothing_is_copied(monkeypatch):
    """There is no data to send, or to fetch."""
    monkeypatch.setattr(Inputs, "send", lambda self: None)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda self: torch.zeros(self.shape, dtype=self.dtype))


def update_and_act(agents):
    engine = Engine([agent.to("meta") for agent in agents], "meta", compile=False)
    engine.bind([agent.configure_optimizers() for agent in agents])
    rngs, spaces = [np.random.default_rng(0) for _ in agents], agents[0].spaces
    state = {name: field.zeros(len(agents), 1) for name, field in agents[0].data_spec().state.items()}
    masks = np.ones((len(agents), 1, spaces.action_dim), bool) if spaces.masks else None
    with OneDevice():
        for number in (1, 2):
            engine.update(number, rngs)
            engine.soft_update(number, number)
        engine.explore(np.zeros((len(agents), 1, *spaces.obs_shape), spaces.obs_dtype), state, rngs, 0, masks)
    assert {agent.device.type for agent in agents} == {"meta"}


@pytest.mark.parametrize("kind", REGISTRY)
def test_an_update_and_acting_stay_on_the_device(kind):
    update_and_act(real_agents(kind, 1))


@pytest.mark.parametrize(
    ("agent", "spaces", "network"),
    [
        ("sac", DISCRETE.replace(masks="info", standardized=True, scaled_rewards=True), {}),
        ("cql", DISCRETE.replace(held=(0, 2)), {}),
        ("ppo", CONTINUOUS.replace(action_range=[[-2, 0], [2, 5]]), {"memory": "lstm"}),
        ("sac", CONTINUOUS, {"dropout": 0.1, "batch_renorm": True}),
    ],
)
def test_so_do_masks_scaling_memory_and_layers(agent, spaces, network):
    update_and_act([make_agent({"kind": agent, "batch_size": 16}, spaces, network={"units": [8], **network})])


def test_a_tensor_that_is_made_on_the_cpu_is_found():
    (agent,) = real_agents("dqn", 1)
    agent.qnet.register_forward_hook(lambda _, __, out: out @ torch.eye(out.shape[-1]))
    with pytest.raises(AssertionError, match="mixes"):
        update_and_act([agent])
