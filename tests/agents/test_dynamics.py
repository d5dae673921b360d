"""The model of one step that `critic.dynamics_units` gives the critics."""

import numpy as np
import pytest
import torch

from border_hydra.agents import Phase
from border_hydra.agents.parts import critic_group
from border_hydra.agents.sac import Sac
from border_hydra.commands.main import main
from border_hydra.networks.dynamics import Dynamics
from tests.training.tiny import overrides, rows, train

PENDULUM = "env.id=Pendulum-v1", "critic.dynamics_units=[32]"


def test_each_target_counts_by_its_own_size_and_a_row_by_its_weight():
    model = Dynamics(2, 1, [3])
    for parameter in model.head.parameters():
        torch.nn.init.zeros_(parameter)
    obs = torch.ones(3, 2)
    change = torch.tensor([[3e-3, 0.0], [-4e-3, 0.0], [50.0, 50.0]])
    reward, weight = torch.tensor([700.0, 100.0, 9.0]), torch.tensor([1.5, 1.5, 0.0])
    # Two targets have a mean square of 1 over the rows that count, and one never changes.
    assert model.loss(obs, torch.zeros(3, 1), reward, obs + change, weight).item() == pytest.approx(2 / 3)


def test_values_move_the_action_and_not_the_model_and_its_error_not_an_encoder():
    model, obs = Dynamics(2, 1, [3, 3]), torch.randn(4, 2, requires_grad=True)
    action = torch.randn(4, 1, requires_grad=True)
    model.features(obs, action)[:, 0].sum().backward()
    assert action.grad.abs().sum() > 0 and all(weight.grad is None for weight in model.parameters())
    obs.grad = None
    model.loss(obs, action, torch.ones(4), torch.randn(4, 2), torch.ones(4)).backward()
    assert obs.grad is None and all(weight.grad.abs().sum() > 0 for weight in model.parameters())


@pytest.mark.parametrize("agent", ["sac", "td3"])
def test_a_run_learns_the_pendulums_step(agent, tmp_path):
    budget = "trainer.max_opts=300", "trainer.warmup_period=300", "trainer.opt_interval=1"
    records = "trainer.flush_record_interval=50", "trainer.record_agent_info_interval=5"
    train(
        tmp_path, f"agent={agent}", *PENDULUM, *budget, *records, "agent.batch_size=64", "optimizer.lr=0.01"
    )
    errors = [row["loss_dynamics/mean"] for row in rows(tmp_path) if "loss_dynamics/mean" in row]
    assert np.isfinite(errors).all() and errors[-1] < 0.3  # predicting no change gives 1


class OwnPhases(Sac):
    def phases(self):
        return [self.soft_actor_phase(), Phase("critic", self.critic_loss, [critic_group(self.critic)])]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("env.id=CartPole-v1", "needs continuous actions"),
        (f"agent._target_={__name__}.OwnPhases", "no phase of"),
    ],
)
def test_a_model_that_would_not_be_trained_is_refused(given, words, tmp_path, capsys):
    assert main([*overrides("agent=sac", *PENDULUM, given), f"hydra.run.dir={tmp_path}"]) == 2
    assert words in capsys.readouterr().err
