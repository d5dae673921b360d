import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from border_hydra.agents.core.weights import load_weights, save_weights
from border_hydra.errors import InputError
from tests.agents.helpers import CONTINUOUS, DISCRETE, make_agent


def layers(shapes):
    return {f"{k}.weight": shape for k, shape in shapes.items()} | {
        f"{k}.bias": s[:1] for k, s in shapes.items()
    }


def critics(stem):
    return layers({f"{stem}{i}.mlp.ln{j}": shape for i in (0, 1) for j, shape in enumerate([(8, 6), (1, 8)])})


PLAIN = layers({"mlp.ln0": (8, 4), "mlp.ln1": (3, 8)})
CRITIC = {"critic.pt": critics("critic"), "critic.tgt.pt": critics("critic_tgt")}
MLP2 = {"actor.pt": layers({"actor.mlp.ln0": (8, 4), "actor.mean": (2, 8), "actor.std": (2, 8)})}
MLP3 = {"actor.pt": layers({"actor.mlp.ln0": (8, 4), "actor.mlp.ln1": (2, 8)}) | {"actor.head2": (1, 2)}}
VALUE = {"value.pt": layers({"value.mlp.ln0": (8, 4), "value.mlp.ln1": (1, 8)})}


@pytest.mark.parametrize(
    ("kind", "spaces", "actor", "expected"),
    [
        ("bc", DISCRETE, None, {"policy_model.pt": PLAIN}),
        ("dqn", DISCRETE, None, {"qnet.pt": PLAIN, "qnet_tgt.pt": PLAIN}),
        ("sac", CONTINUOUS, {"kind": "mlp2"}, MLP2 | CRITIC | {"ent_coef.pt": {"log_alpha": (1,)}}),
        ("awac", CONTINUOUS, {"kind": "mlp3"}, MLP3 | CRITIC),
        ("iql", CONTINUOUS, {"kind": "mlp3"}, MLP3 | CRITIC | VALUE),
    ],
)
def test_files_have_borders_names_and_shapes(kind, spaces, actor, expected, tmp_path):
    save_weights(make_agent({"kind": kind}, spaces, network={"units": [8]}, actor=actor), tmp_path)
    found = {
        path.name: {k: tuple(t.shape) for k, t in load_file(path).items()} for path in tmp_path.iterdir()
    }
    assert found == expected


def test_loading_sets_a_learned_coefficient_but_not_a_fixed_one(tmp_path):
    def sac(**mode):
        return make_agent({"kind": "sac", "ent_coef_mode": mode}, CONTINUOUS)

    save_weights(sac(alpha=0.5), tmp_path)
    for agent, expected in ((sac(kind="auto"), 0.5), (sac(alpha=0.1), 0.1)):
        load_weights(agent, tmp_path)
        assert agent.alpha().item() == pytest.approx(expected)


def edit(change):
    def spoil(path):
        tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
        change(tensors)
        save_file(tensors, path)

    return spoil


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "qnet_tgt.pt is missing"),
        (lambda path: path.rename(f"{path}.tch"), r"qnet_tgt.pt.tch is from Border's tch back end"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "not a whole safetensors file"),
        (lambda path: torch.save({}, path), "not a whole safetensors file"),
        (edit(lambda t: t.pop("mlp.ln1.bias")), "has no tensor mlp.ln1.bias"),
        (edit(lambda t: t.update({"mlp.ln0.bias": torch.zeros(1)})), r"has shape \(1,\).*needs \(8,\)"),
        (edit(lambda t: t.update({"mlp.ln3.bias": torch.zeros(1)})), "holds mlp.ln3.bias"),
        (edit(lambda t: t["mlp.ln0.bias"].fill_(torch.nan)), "mlp.ln0.bias holds NaN"),
    ],
)
def test_a_bad_file_is_refused_and_nothing_is_loaded(spoil, message, tmp_path):
    save_weights(make_agent({"kind": "dqn"}, DISCRETE, seed=1), tmp_path)
    spoil(tmp_path / "qnet_tgt.pt")
    agent = make_agent({"kind": "dqn"}, DISCRETE)
    with pytest.raises(InputError, match=message):
        load_weights(agent, tmp_path)
    assert_close(agent.state_dict(), make_agent({"kind": "dqn"}, DISCRETE).state_dict(), rtol=0, atol=0)
