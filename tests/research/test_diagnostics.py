"""The diagnostics, against the same figures worked out by hand."""

import numpy as np
import pytest
import torch

import border_hydra
from border_hydra.agents.dqn import Dqn
from border_hydra.engine.diagnostics import diagnose
from tests.research import test_schedules  # noqa: F401 (registers Steady-v0)
from tests.training import tiny

OFTEN = "trainer.diagnostics_interval=4"


class Counting(Dqn):
    """Its loss depends on how often it has been called."""

    calls = 0

    def critic_loss(self, batch, noise):
        self.calls += 1
        return super().critic_loss(batch._replace(reward=batch.reward * self.calls), noise)


def recorded(run_dir, name):
    return [row[f"diagnostics/{name}"] for row in tiny.rows(run_dir, f"diagnostics/{name}")]


@pytest.mark.parametrize("compile", ["false", pytest.param("true", marks=pytest.mark.slow)])
def test_a_packs_figures_equal_those_of_plain_autograd(tmp_path, compile):
    given = (*tiny.DQN, *tiny.UNSCALED, "trainer.diagnostics_interval=40", "n_seeds=2", f"compile={compile}")
    given += ("network.units=[16,16]", "network.layer_norm=false", "agent.double_dqn=false")
    with border_hydra.build(
        tiny.overrides(*given, "agent.critic_loss=mse", f"hydra.run.dir={tmp_path}")
    ) as run:
        run.fit()
        agent, batch = run.module.loop.members[1].agent, run.module.loop.engine.last_inputs(1)
    layers = agent.qnet.mlp
    first = layers.ln0(batch["obs"]).relu()
    second = layers.ln1(first).relu()
    target = batch["reward"] + agent.gamma * batch["continues"] * agent.qnet_tgt(batch["next_obs"]).amax(1)
    loss = (layers.ln2(second)[range(8), batch["action"]] - target).square().mean()
    grads = torch.autograd.grad(loss, list(layers.parameters()))
    activity = [each.mean(0) for each in (first, second)]
    expected = {
        "grad_norm/critic": torch.cat([each.flatten() for each in grads]).norm(),
        "weight_norm/critic": torch.cat([each.flatten() for each in layers.parameters()]).norm(),
        "dormant": sum((each <= 0.1 * each.mean()).sum() for each in activity) / 32,
    }
    assert expected["dormant"] > 0
    for name, value in expected.items():
        assert recorded(tmp_path / "seed-1", name) == pytest.approx([value.item()], rel=1e-5)


def test_each_critic_and_the_actor_count_once_and_saturation_is_at_the_bounds(tmp_path):
    given = (*tiny.SAC, "network.layer_norm=false", f"hydra.run.dir={tmp_path}")
    with border_hydra.build(tiny.overrides(*given)) as run:
        run.fit()
        agent, inputs = run.module, run.module.loop.engine.last_inputs(0)
    with torch.no_grad():
        for name, parameter in agent.named_parameters():
            parameter.fill_(1.0 if name.endswith("bias") else 0.0)
        agent.critic.online.mlp.ln0.bias[1, 0, :3] = -1
        assert diagnose(agent, inputs)["diagnostics/dormant"] == pytest.approx(3 / (3 * 8))
        assert diagnose(agent, inputs)["diagnostics/saturated"] == 0  # tanh(1) is 0.76
        for name, parameter in agent.actor.named_parameters():
            parameter.fill_(4.0 if name.endswith("bias") else 0.0)
        assert diagnose(agent, inputs)["diagnostics/saturated"] == 1


def test_saturation_is_of_the_actions_that_follow_from_each_rows_memory(tmp_path):
    memory = ("network.memory=gru", "network.memory_size=8", "agent.sequence_length=4")
    given = ("agent=td3", "env.id=Pendulum-v1", *memory, "network.layer_norm=false", "trainer.max_opts=1")
    with border_hydra.build(tiny.overrides(*given, f"hydra.run.dir={tmp_path}")) as run:
        run.fit()
        agent, inputs = run.module, run.module.loop.engine.last_inputs(0)
    with torch.no_grad():
        for name, parameter in agent.named_parameters():
            parameter.fill_(1.0 if name.startswith("actor.") and name.endswith("weight") else 0.0)
    inputs["obs"][:], inputs["memory"][:2], inputs["memory"][2:] = agent.scaling.obs_mean, 1, 0
    assert diagnose(agent, inputs)["diagnostics/saturated"] == 2 / 8


@pytest.mark.parametrize(
    "given",
    [
        *(tiny.SAC, (*tiny.PPO, "trainer.max_opts=4"), (*tiny.DQN, f"agent._target_={__name__}.Counting")),
        *((*tiny.SAC, f"agent={name}", "trainer.max_opts=8") for name in ("crossq", "droq", "td3", "tqc")),
        ("agent=iqn", "trainer.max_opts=8"),
    ],
)
def test_they_change_no_bit_of_training(tmp_path, given):
    tiny.train(tmp_path / "on", *given, OFTEN)
    tiny.train(tmp_path / "off", *given, "trainer.diagnostics_interval=null")
    assert tiny.weights(tmp_path / "on") == tiny.weights(tmp_path / "off")
    for name in ("dormant", "predicted_value"):
        assert recorded(tmp_path / "on", name) and not recorded(tmp_path / "off", name)


def test_a_true_critic_predicts_the_return_of_an_episode_that_is_cut_off(tmp_path):
    given = ("env.id=Steady-v0", "agent.tau=0.5", "agent.soft_update_interval=1", "optimizer.lr=1e-2")
    given += ("agent.discount_factor=0.8", "env.max_episode_steps=4", "trainer.eval_interval=null")
    tiny.train(tmp_path, *given, "trainer.max_opts=400")
    earned = np.sum(0.8 ** np.arange(4))
    assert recorded(tmp_path, "discounted_return") == pytest.approx([earned])
    assert recorded(tmp_path, "predicted_value") == pytest.approx([earned], abs=0.1)
