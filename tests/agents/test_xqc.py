"""XQC and the categorical critic, against arithmetic on paper and a slow version in NumPy."""

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax
from torch.testing import assert_close

import border_hydra
from border_hydra.commands.main import main
from border_hydra.networks.atoms import Atoms, project_by_index, project_densely
from border_hydra.networks.training_layer import updating
from tests.agents.helpers import as_arrays, make_agent, make_batch, make_noise, shaken
from tests.agents.test_off_policy import TANH, UNIT
from tests.training.tiny import SAC, overrides, rows, train

XQC = (*SAC, "agent=xqc", "actor.policy_config.units=[8]")


@pytest.mark.parametrize("project", [project_by_index, project_densely])
def test_an_atom_is_split_between_its_neighbours_and_one_on_the_grid_keeps_its_mass(project):
    projected = project(torch.tensor([[0.1, 0.2, 0.3, 0.4]]), torch.tensor([[0.0, 1.0, 1.25, 3.0]]))
    assert_close(projected, torch.tensor([[0.1, 0.2 + 0.225, 0.075, 0.4]]))


def test_the_limit_moves_out_by_what_a_target_lost_to_it():
    atoms, later = Atoms(3, 2.0), torch.tensor([[0.0, 0.5, 0.5], [0.0, 1.0, 0.0]])
    # The first row's atoms 0 and 2 go to 2 and 3, so its mean loses 0.5. The second's fit.
    with updating(None) as renewed:
        wanted, clipped = atoms.backup(
            later, torch.full((2,), 0.5), torch.tensor([2.5, -1.0]), torch.tensor(0.1)
        )
    assert_close(wanted, torch.tensor([[0.0, 0.0, 1.0], [0.5, 0.5, 0.0]]))
    assert clipped.tolist() == [0.5, 0.0] and renewed[atoms, "limit"] == pytest.approx(2.05)


def logits_by_batch(weights, stem, x):
    def norm(name, x):
        standard = (x - x.mean(0)) / np.sqrt(x.var(0, ddof=1) + 1e-3)
        return standard * weights[f"{stem}{name}.weight"] + weights[f"{stem}{name}.bias"]

    hidden = norm("norm0", norm("norm", x) @ weights[f"{stem}ln0.weight"].T).clip(0)
    return hidden @ weights[f"{stem}ln1.weight"].T + weights[f"{stem}ln1.bias"]


def test_xqcs_critic_loss_is_the_papers():
    sections = {"network": {"kind": "xqc", "units": [8]}, "critic": {"n_atoms": 11}, "actor": TANH}
    agent = shaken(make_agent({"kind": "xqc", "ent_coef_mode": {"alpha": 0.3}}, UNIT, **sections))
    batch, noise = make_batch(UNIT), make_noise(agent.update_noise())
    with torch.no_grad():
        action, log_prob = agent.actor(batch.next_obs).sample_with_log_prob(noise["next_action"])
    with updating(None, set(agent.critic.online.modules())):
        found = agent.critic_loss(batch, noise).value.item()

    b, files, size = as_arrays(batch._asdict()), agent.weight_files(), len(batch.obs)
    both = np.vstack([np.hstack([b["obs"], b["action"]]), np.hstack([b["next_obs"], action.numpy()])])
    online, target = (
        np.array([logits_by_batch(as_arrays(files[file]), f"{stem}{i}.mlp.", both) for i in range(2)])
        for file, stem in (("critic.pt", "critic"), ("critic.tgt.pt", "critic_tgt"))
    )
    z, expected = np.linspace(-5, 5, 11), 0.0
    for row in range(size):
        later = min(softmax(target[:, size + row], axis=1), key=lambda p: p @ z)
        discount = b["continues"][row] * 0.99 ** b["steps"][row]
        moved = (b["reward"][row] + discount * (z - 0.3 * log_prob[row].item())).clip(-5, 5)
        wanted = [
            sum(p * max(0, 1 - abs(at - atom)) for p, at in zip(later, moved, strict=True)) for atom in z
        ]
        expected -= b["weight"][row] * (log_softmax(online[:, row], axis=1) @ wanted).sum() / size
    assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "way",
    [
        ["compile=false"],
        pytest.param(["compile=false", "n_seeds=6"], marks=pytest.mark.slow),
        pytest.param(["compile=true"], marks=pytest.mark.slow),
    ],
    ids=["eager", "stacked", "compiled"],
)
def test_each_units_weights_keep_length_one_as_they_learn(way, tmp_path):
    for name, rate in (("still", 0), ("moved", 0.1)):
        train(tmp_path / name, *XQC, *way, f"optimizer.lr={rate}")
    still, moved = (
        border_hydra.load_policy(min((tmp_path / name).rglob("last")).parent, "last").agent.weight_files()
        for name in ("still", "moved")
    )
    for file, name in [
        ("actor.pt", "actor.mlp.ln0"),
        ("actor.pt", "actor.std"),
        ("critic.pt", "critic1.mlp.ln1"),
    ]:
        weight = moved[file][f"{name}.weight"]
        assert_close(weight.norm(dim=1), torch.ones(len(weight)))
        assert (weight - still[file][f"{name}.weight"]).abs().max() > 0.01


def test_shrink_and_perturb_leaves_each_units_weights_at_length_one(tmp_path):
    with border_hydra.build(overrides(*XQC, "trainer.max_opts=2", f"hydra.run.dir={tmp_path}")) as run:
        run.fit()
        run.module.reinitialize(keep=0.5)
        files = run.module.weight_files()
    for weight in (
        files["actor.pt"]["actor.mean.weight"],
        files["critic.pt"]["critic0.mlp.ln0.weight"],
        files["critic.tgt.pt"]["critic_tgt1.mlp.ln1.weight"],
    ):
        assert_close(weight.norm(dim=1), torch.ones(len(weight)))


def test_atoms_are_not_counted_as_dormant_units(tmp_path):
    train(tmp_path, *XQC, "trainer.max_opts=6", "trainer.diagnostics_interval=6")
    # After a batch norm, each unit is active on some of the batch.
    assert [row["diagnostics/dormant"] for row in rows(tmp_path, "diagnostics/dormant")] == [0]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("agent=tqc env.id=Pendulum-v1 critic.n_atoms=11", "which this agent does not train"),
        ("agent=cql env.id=Pendulum-v1 critic.n_atoms=11", "which this agent does not train"),
        ("agent=sac env.id=CartPole-v1 critic.n_atoms=11", "which this agent does not train"),
        ("agent=xqc env.id=Pendulum-v1 critic.n_atoms=null", "Set critic.n_atoms=101"),
        ("agent=sac env.id=Pendulum-v1 critic.value_limit=9", "critic.n_atoms is not set"),
    ],
)
def test_atoms_that_would_not_be_trained_are_refused(given, message, tmp_path, capsys):
    assert main([*given.split(), "logger=none", f"hydra.run.dir={tmp_path / 'run'}"]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()
