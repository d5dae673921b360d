"""Dropout, batch norm, batch renormalisation and SimBa, against PyTorch's layers and the papers' formulas."""

import copy

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from border_hydra.agents.crossq import CrossQ
from border_hydra.agents.sac import Sac
from border_hydra.config.compose.composer import compose
from border_hydra.config.parts import MultiCriticConfig, NetworkConfig
from border_hydra.config.resolve import resolve
from border_hydra.errors import InputError
from border_hydra.jobs.memory import bytes_needed
from border_hydra.networks import MultiCritic, build_network
from border_hydra.networks.layers import BatchRenorm, Dropout
from border_hydra.networks.mlp import StackedMlp
from border_hydra.networks.torch_layers import replace_impure_layers
from border_hydra.networks.training_layer import updating
from tests.agents.helpers import CONTINUOUS, shaken
from tests.training.tiny import DQN, PPO, SAC, interrupted_and_resumed, train


def in_training(net, x):
    """One pass as the engine makes it."""
    with updating(lambda _, shape: torch.rand(shape), list(net.modules())) as renewed:
        y = net(x)
    for (layer, name), value in renewed.items():
        layer.get_buffer(name).copy_(value)
    return y


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_dropout_keeps_the_mean_and_is_off_in_acting():
    layer, x = Dropout(0.25), torch.ones(200, 100)
    dropped = in_training(layer, x)
    assert dropped.unique().tolist() == pytest.approx([0, 4 / 3])
    assert dropped.mean().item() == pytest.approx(1, abs=0.02)
    assert torch.equal(layer(x), x)


def test_dropout2d_drops_whole_channels():
    net = nn.Sequential(nn.Dropout2d(0.5))
    replace_impure_layers(net)
    dropped = in_training(net, torch.ones(8, 8, 3, 3))
    assert torch.equal(dropped.amin((2, 3)), dropped.amax((2, 3))) and dropped.unique().tolist() == [0, 2]


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.BatchNorm1d(3), (7, 3)),
        (nn.BatchNorm1d(3, momentum=None, affine=False), (7, 3, 5)),
        (nn.BatchNorm2d(3, eps=0.1, momentum=0.3), (4, 3, 2, 5)),
    ],
)
def test_a_users_batch_norm_computes_and_tracks_what_pytorchs_does(layer, shape):
    theirs = shaken(nn.Sequential(layer))
    ours = copy.deepcopy(theirs)
    replace_impure_layers(ours)
    for _ in range(3):
        x, weight = (2 * torch.randn(shape) + 1).requires_grad_(), torch.randn(shape)
        found, expected = in_training(ours, x), theirs(x)
        assert_close(found, expected)
        assert_close(*(torch.autograd.grad(y, x, weight) for y in (found, expected)))
    assert_close(ours.state_dict(), theirs.state_dict())
    assert_close(ours(x), theirs.eval()(x))


@pytest.mark.parametrize("warmup", [0, 1])
def test_batch_renormalisation_follows_ioffes_formula(warmup):
    layer, x = (
        shaken(BatchRenorm([3], warmup)),
        torch.randn(50, 3) * torch.tensor([1, 9, 2]) + torch.tensor([0, 1, 30]),
    )
    weight, bias, values = layer.weight.detach().numpy(), layer.bias.detach().numpy(), x.numpy()
    mean, var = values.mean(0), values.var(0, ddof=1)
    std, running_std = np.sqrt(var + 1e-3), np.sqrt(1 + 1e-3)
    ratio, shift = (
        (1, 0) if warmup else (np.clip(std / running_std, 1 / 3, 3), np.clip(mean / running_std, -5, 5))
    )
    expected = weight * ((values - mean) / std * ratio + shift) + bias
    np.testing.assert_allclose(in_training(layer, x).detach(), expected, atol=1e-4)
    expected = weight * (values - 0.01 * mean) / np.sqrt(0.99 + 0.01 * var + 1e-3) + bias
    np.testing.assert_allclose(layer(x).detach(), expected, atol=1e-4)


def test_simba_is_residual_blocks_between_an_embedding_and_a_norm():
    net, x = (
        shaken(build_network(NetworkConfig("simba", units=(6, 6)), (4,), 2, "network")),
        torch.randn(5, 4),
    )
    w = net.mlp.state_dict()

    def layer(name, x):
        pair = w[f"{name}.weight"], w[f"{name}.bias"]
        return F.layer_norm(x, (6,), *pair) if "norm" in name else F.linear(x, *pair)

    h = layer("embed", x)
    for i in range(2):
        h = h + layer(f"narrow{i}", layer(f"widen{i}", layer(f"norm{i}", h)).relu())
    assert w["widen0.weight"].shape == (24, 6)
    assert_close(net(x), layer("ln2", layer("norm", h)))


@pytest.mark.parametrize("kind", ["mlp", "simba"])
def test_stacked_networks_are_the_single_ones(kind):
    config, x = NetworkConfig(kind, units=(6, 6), batch_renorm=True), torch.randn(9, 4)
    nets = [build_network(config, (4,), 2, "network") for _ in range(3)]
    stack = StackedMlp(nets)
    assert_close(in_training(stack, x), torch.stack([in_training(net, x) for net in nets]))
    assert_close(stack.views(2), dict(nets[2].state_dict()))


class Regularised(nn.Sequential):
    def __init__(self, in_dim, out_dim):
        super().__init__(
            nn.Linear(in_dim, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, out_dim)
        )


OWN = f"network._target_={__name__}.Regularised"


@pytest.mark.slow
@pytest.mark.parametrize("way", [(), ("compile=true", "n_seeds=2")], ids=["eager", "compiled-packed"])
def test_a_users_network_with_both_trains_and_resumes_exactly(way, tmp_path):
    cut, whole = interrupted_and_resumed(tmp_path, [("update", 17)], *SAC, OWN, *way)
    assert cut == whole
    actor = load_file(next(tmp_path.glob("whole/**/last/actor.pt")))
    assert actor["actor.1.num_batches_tracked"] == 40


def test_a_target_follows_the_running_statistics(tmp_path):
    train(tmp_path, *DQN, OWN, "agent.tau=1", "agent.soft_update_interval=10")
    online, target = (load_file(tmp_path / "last" / name) for name in ("qnet.pt", "qnet_tgt.pt"))
    assert online["1.running_mean"].any()
    assert_close(target["1.running_mean"], online["1.running_mean"])


class TwiceNamed(nn.Module):
    def __init__(self, in_dim, out_dim):
        super().__init__()
        self.norm = nn.BatchNorm1d(in_dim)
        self.net = nn.Sequential(self.norm, nn.Linear(in_dim, out_dim))

    def forward(self, x):
        return self.net(x.reshape(-1, self.norm.num_features))


def test_a_users_layer_may_have_two_names(tmp_path):
    train(tmp_path, *DQN, f"network._target_={__name__}.TwiceNamed")
    weights = load_file(tmp_path / "last/qnet.pt")
    assert weights["norm.running_mean"].any()
    assert_close(weights["net.0.running_mean"], weights["norm.running_mean"])


@pytest.mark.parametrize("setting", ["network.dropout=0.1", "network.batch_renorm=true", OWN])
def test_ppo_refuses_a_policy_that_differs_from_the_one_that_acted(setting, tmp_path):
    with pytest.raises(InputError, match="Leave both out of the policy's network"):
        train(tmp_path, *PPO, setting)


def test_crossq_without_batch_norm_says_so(caplog):
    caplog.set_level("INFO", "border_hydra")
    CrossQ(resolve(compose(["agent=crossq", "network.batch_renorm=false"])).agent, CONTINUOUS)
    assert "neither targets nor batch norm" in caplog.text


def test_the_memory_estimate_counts_simbas_blocks():
    config = resolve(compose(["agent=simba", "agent.batch_size=1"]))
    trained = sum(each.numel() for each in Sac(config.agent, CONTINUOUS).parameters() if each.requires_grad)
    assert bytes_needed(config, CONTINUOUS)[1] == pytest.approx(4 * 5 * trained, rel=0.02)


def test_a_critics_own_soft_update_moves_the_running_statistics():
    critic = MultiCritic(MultiCriticConfig(tau=0.25, q_config=NetworkConfig(batch_renorm=True)), CONTINUOUS)
    name = next(name for name, _ in critic.online.named_buffers() if name.endswith("running_mean"))
    critic.online.get_buffer(name).fill_(4)
    critic.soft_update()
    assert (critic.target.get_buffer(name) == 1).all()
