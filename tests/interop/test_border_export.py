import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from gymnasium.spaces import Box, Dict, Discrete

from border_hydra.commands.main import main
from border_hydra.envs.spaces import Spaces
from border_hydra.runs.policy import load_policy
from tests.agents.scaled import normalised, rescaled
from tests.interop.border_model import BorderModel
from tests.interop.runs import CARTPOLE, FRAMES, PENDULUM, make_run, observations

TANH = {"action_limit": {"kind": "tanh"}}
CNN = {"network": {"kind": "atari_cnn"}}
VECTOR = Box(-3, 3, (3,))


class Frames(gym.Env):
    observation_space, action_space = FRAMES.observation, FRAMES.action


gym.register("InteropFrames-v0", Frames)


def export(run):
    return main(["export", str(run), "--format", "border", "--out", str(run.parent / "border")])


def round_trip(tmp_path, spaces, agent, env_id, **sections):
    """The run, its export and the import of that, at the best and at the last weights."""
    run, border, back = (tmp_path / name for name in ("run", "border", "back"))
    assert export(make_run(run, spaces, agent, **sections)) == 0
    assert main(["import", str(border), "--out", str(back), f"env.id={env_id}"]) == 0
    obs = np.array(observations(spaces, 7))
    for ours, theirs in (("best", "best"), ("last", "40")):
        yield obs, load_policy(run, ours), BorderModel(border, theirs), load_policy(back, ours)


def encoded(policy, obs):
    return policy.agent.scaling.obs(torch.tensor(policy.spaces.encode_obs_batch(obs)))


def assert_same(expected, *others):
    expected, *others = (x.detach().numpy() if torch.is_tensor(x) else x for x in (expected, *others))
    for other in others:
        np.testing.assert_allclose(other, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("agent", "spaces", "actor"),
    [
        ("sac", normalised(PENDULUM), TANH),
        ("awac", PENDULUM, {"kind": "mlp2", "action_limit": {"action_min": -0.1, "action_max": 0.05}}),
        ("iql", normalised(PENDULUM), {"kind": "mlp3"}),
    ],
)
def test_actor_and_critics_compute_the_same_in_border_and_back(tmp_path, agent, spaces, actor):
    action = torch.linspace(-2, 2, 7).unsqueeze(1)
    for obs, run, border, back in round_trip(
        tmp_path, spaces, agent, "Pendulum-v1", actor=actor, critic={"n_nets": 3}
    ):
        assert_same(np.array([run(x) for x in obs]), border.action(obs), np.array([back(x) for x in obs]))
        value = run.agent.scaling.value
        ours, again = ((encoded(policy, obs), action) for policy in (run, back))
        assert_same(
            value(run.agent.critic.qvals(*ours)),
            border.critics(obs, action),
            border.critics(obs, action, "critic.tgt.pt"),
            back.agent.critic.qvals(*again),
        )
        assert_same(
            value(run.agent.critic.qvals_min_tgt(*ours)),
            border.critics(obs, action, "critic.tgt.pt", "critic_tgt").min(0),
            back.agent.critic.qvals_min_tgt(*again),
        )
        assert_same(run.agent.actor(ours[0]).log_std, back.agent.actor(again[0]).log_std)
        if agent == "iql":
            assert_same(value(run.agent.value(ours[0])), border.value(obs), back.agent.value(again[0]))


@pytest.mark.parametrize(
    ("agent", "actor", "action"),
    [
        ("sac", TANH, Box(-2, 2, (1,))),
        ("awac", {"kind": "mlp2", "action_limit": {"action_min": 10, "action_max": 25}}, Box(0, 30, (1,))),
        ("iql", {"kind": "mlp3"}, Box(0, 30, (2,))),
    ],
)
def test_rescaled_networks_compute_the_same_in_the_environments_units(tmp_path, agent, actor, action):
    spaces = rescaled(normalised(Spaces(VECTOR, action)))
    assert export(make_run(tmp_path / "run", spaces, agent, actor=actor)) == 0
    run, border = load_policy(tmp_path / "run"), BorderModel(tmp_path / "border", "best")
    obs, given = np.array(observations(spaces, 7)), np.linspace(action.low, action.high, 7, dtype=np.float32)
    assert_same(run.batch(obs), border.action(obs))
    values = [run.q_values(*pair) for pair in zip(obs, given, strict=True)]
    assert_same(values, border.critics(obs, torch.tensor(given)).min(0))


@pytest.mark.parametrize(
    ("spaces", "env_id", "sections"),
    [(normalised(CARTPOLE), "CartPole-v1", {}), (FRAMES, "InteropFrames-v0", CNN)],
)
def test_q_values_are_the_same_in_border_and_back(tmp_path, spaces, env_id, sections):
    for obs, run, border, back in round_trip(tmp_path, spaces, "dqn", env_id, **sections):
        theirs = obs[:, ::-1] if spaces.pixels else obs
        for net in ("qnet", "qnet_tgt"):
            ours, again = (getattr(policy.agent, net)(encoded(policy, obs)) for policy in (run, back))
            assert_same(run.agent.scaling.value(ours), border.q_values(theirs, f"{net}.pt"), again)
        if spaces.pixels:
            assert np.abs(border.q_values(obs) - border.q_values(theirs)).max() > 1e-4


def test_bc_acts_the_same_in_border_and_back(tmp_path):
    trip = round_trip(tmp_path, normalised(PENDULUM), "bc", "Pendulum-v1", network={"activation_out": "tanh"})
    for obs, run, border, back in trip:
        assert border.config["action_type"] == "Continuous"
        assert_same(np.array([run(x) for x in obs]), border.bc(obs), np.array([back(x) for x in obs]))


@pytest.mark.parametrize("network", [{}, {"activation_out": "tanh"}])
def test_rescaled_bc_acts_the_same_in_border(tmp_path, network):
    spaces = rescaled(PENDULUM)
    assert export(make_run(tmp_path / "run", spaces, "bc", network=network)) == 0
    obs = np.array(observations(spaces, 7))
    assert_same(load_policy(tmp_path / "run").batch(obs), BorderModel(tmp_path / "border", "best").bc(obs))


def test_the_entropy_target_is_exported_in_the_environments_units(tmp_path):
    spaces = rescaled(Spaces(VECTOR, Box(-4, 4, (2,))))
    assert export(make_run(tmp_path / "run", spaces, {"kind": "sac", "ent_coef_mode": {"kind": "auto"}})) == 0
    target, _ = BorderModel(tmp_path / "border").config["ent_coef_mode"]["Auto"]
    assert target == pytest.approx(2 * (np.log(4) - 1))  # stretching by 4 adds log 4 for each action


def test_temperatures_are_exported_in_the_environments_rewards(tmp_path):
    sac, iql = {"kind": "sac", "ent_coef_mode": {"alpha": 0.2}}, {"kind": "iql", "inv_lambda": 5}
    for name, agent in (("sac", sac), ("iql", iql)):
        assert export(make_run(tmp_path / name / "run", normalised(PENDULUM), agent)) == 0
    sac, iql = (BorderModel(tmp_path / name / "border", "best") for name in ("sac", "iql"))
    # A value of 1 in the networks is worth 2.5.
    assert (sac.config["ent_coef_mode"], iql.config["inv_lambda"]) == ({"Fix": 0.5}, 2)
    assert np.exp(sac.files["ent_coef.pt"]["log_alpha"]) == pytest.approx([0.5])


def test_what_was_left_to_the_spaces_is_written_out(tmp_path, capsys):
    spaces = Spaces(VECTOR, Box(-0.4, 0.4, (2,)))
    run = make_run(
        tmp_path / "run",
        spaces,
        {"kind": "sac", "ent_coef_mode": {"kind": "auto"}},
        optimizer={"lr": 0.002, "max_grad_norm": 5},
        trainer={"max_env_steps": 296, "warmup_period": 100, "opt_interval": 4},
        buffer={"n_step": 3},
        device="cuda:1",
    )
    assert export(run) == 0
    border = BorderModel(tmp_path / "border")
    assert border.config["ent_coef_mode"] == {"Auto": [-2.0, 0.002]}
    assert border.config["actor_config"]["action_limit"] == {"Clamp": {"action_min": -0.4, "action_max": 0.4}}
    assert border.config["device"] == {"Cuda": 1}
    assert border.files["ent_coef.pt"]["log_alpha"].shape == (1,)
    trainer = yaml.safe_load((tmp_path / "border/trainer.yaml").read_text())
    assert (trainer["max_opts"], trainer["eval_interval"]) == (50, 18446744073709551615)
    warnings = capsys.readouterr().err
    for text in ("actor.opt_config.max_grad_norm=5.0", "buffer.n_step=3", "as an Mlp2", "log std twice"):
        assert text in warnings


def test_it_says_where_borders_own_programs_differ(tmp_path, capsys):
    goals = Spaces(Dict(observation=VECTOR, desired_goal=VECTOR, achieved_goal=VECTOR), Discrete(2))
    assert export(make_run(tmp_path / "goals/run", goals, "dqn")) == 0
    assert "achieved_goal, desired_goal, observation. Border's Fetch example has" in capsys.readouterr().err
    assert export(make_run(tmp_path / "pong/run", FRAMES, "dqn", env={"id": "ALE/Pong-v5"}, **CNN)) == 0
    assert "sticky actions and episodic life" in capsys.readouterr().err


def test_unbounded_actions_get_the_widest_clamp(tmp_path):
    assert (
        export(make_run(tmp_path / "run", Spaces(VECTOR, Box(-np.inf, np.inf, (1,))), "sac", actor=TANH)) == 0
    )
    limit = BorderModel(tmp_path / "border").config["actor_config"]["action_limit"]["Clamp"]
    assert np.float32(limit["action_max"]) == -np.float32(limit["action_min"]) == np.finfo(np.float32).max


@pytest.mark.parametrize(
    ("spaces", "agent", "sections", "name"),
    [
        (CARTPOLE, "iqn", {}, "agent=iqn"),
        (normalised(CARTPOLE), "dqn", {"network": {"activation_out": "tanh"}}, "activation_out=tanh"),
        (CARTPOLE, "dqn", {"network": {"activation": "silu"}}, "q_config.activation=silu"),
        (CARTPOLE, "dqn", {"network": {"units": []}}, "q_config.units=[]"),
        (PENDULUM, "sac", {"critic": {"q_config": {"layer_norm": True}}}, "critic.q_config.layer_norm"),
        (FRAMES, "dqn", {"network": {"kind": "atari_cnn", "conv_norm": True}}, "q_config.conv_norm"),
        (PENDULUM, "bc", {"network": {"_target_": "tests.interop.own_code.Cumulative"}}, "_target_=tests"),
        (PENDULUM, {"_target_": "tests.interop.own_code.Deterministic"}, {}, "agent._target_"),
        (Spaces(VECTOR, Discrete(3, start=1)), "dqn", {}, "start=1"),
        (Spaces(VECTOR, Box(0, 1, (2,))), "sac", {"actor": TANH}, "actor.action_limit.kind=tanh"),
        (Spaces(VECTOR, Box(-1, np.float32([1, 2]))), "awac", {}, "same in every dimension"),
        (Spaces(Box(0, 255, (4, 40, 40), np.uint8), Discrete(2)), "dqn", CNN, "40×40"),
    ],
)
def test_what_border_cannot_express_is_refused_by_name(tmp_path, capsys, spaces, agent, sections, name):
    run = make_run(tmp_path / "run", spaces, agent, **sections)
    assert main(["export", str(run), "--format", "border", "--out", str(tmp_path / "out"), "--trust"]) == 2
    assert name in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
