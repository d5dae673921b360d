import sys
from dataclasses import dataclass, field

import pytest

from border_hydra.config.agents import AgentConfig
from border_hydra.config.compose.composer import apply_overrides, compose
from border_hydra.config.parts import ActorConfig, MultiCriticConfig, NetworkConfig, OptimizerConfig
from border_hydra.config.resolve import resolve
from border_hydra.errors import InputError


@pytest.fixture(scope="module")
def changed():
    composed = {agent: compose([f"agent={agent}"]) for agent in ("dqn", "iqn", "sac", "iql", "bc")}
    return lambda agent, overrides: resolve(apply_overrides(composed[agent], overrides.split()))


def bare(agent, **sections):
    return resolve({"agent": agent, "env": {"id": "Pendulum-v1"}, "trainer": {"max_opts": 5}, **sections})


def test_missing_keys_take_borders_defaults():
    sac, dqn = bare({"kind": "sac"}).agent, bare({"kind": "dqn"}).agent
    assert sac.critic_config == MultiCriticConfig(2, NetworkConfig(), OptimizerConfig("adam", 3e-4), 0.005)
    assert sac.actor_config.opt_config == OptimizerConfig("adam", 3e-4)
    assert dqn.model_config.opt_config == OptimizerConfig("adamw", 1e-3, 0.9, 0.999, 1e-8, 0.01)
    assert (dqn.batch_size, dqn.explorer.kind) == (1, "softmax")


def test_optimizer_and_network_reach_every_part(changed):
    agent = changed("iql", "optimizer.lr=0.02 optimizer.beta1=0.5 network.units=[7]").agent
    actor, critic, value = agent.actor_config, agent.critic_config, agent.value_config
    assert {(part.opt_config.lr, part.opt_config.beta1) for part in (actor, critic, value)} == {(0.02, 0.5)}
    assert {net.units for net in (actor.policy_config, critic.q_config, value.value_config)} == {(7,)}


def test_a_patch_changes_its_part_alone(changed):
    agent = changed("sac", "optimizer.lr=0.02 critic.opt_config.lr=0.5 critic.q_config.layer_norm=true").agent
    assert (agent.critic_config.opt_config.lr, agent.actor_config.opt_config.lr) == (0.5, 0.02)
    assert agent.critic_config.q_config.layer_norm and not agent.actor_config.policy_config.layer_norm


def test_a_part_switched_to_adam_drops_what_it_inherited_from_adamw(changed):
    agent = changed("sac", "optimizer.lr=0.02 optimizer.beta1=0.5 critic.opt_config.kind=Adam").agent
    assert (agent.critic_config.opt_config.kind, agent.critic_config.opt_config.lr) == ("adam", 0.02)
    assert (agent.critic_config.opt_config.beta1, agent.actor_config.opt_config.beta1) == (0.9, 0.5)


def test_iqns_head_is_an_mlp_under_any_network(changed):
    cnn = changed("iqn", "network.kind=atari_cnn").agent.model_config
    own = changed("iqn", "network._target_=nets.Mine network.kwargs.width=3").agent.model_config
    assert (cnn.f_config.kind, cnn.m_config.kind) == ("atari_cnn", "mlp")
    assert (own.f_config.kwargs, own.m_config._target_) == ({"width": 3}, None)


@dataclass(frozen=True)
class OwnConfig(AgentConfig):
    policy: ActorConfig = field(default_factory=ActorConfig)
    encoder: NetworkConfig = field(default_factory=NetworkConfig)
    critics: MultiCriticConfig = field(default_factory=lambda: MultiCriticConfig(n_nets=5))


class OwnAgent:
    config_class = OwnConfig


def test_a_users_agent_gets_the_shared_sections_by_its_fields_types(monkeypatch):
    monkeypatch.setitem(sys.modules, "own", sys.modules[__name__])
    config = bare(
        {"_target_": "own.OwnAgent", "encoder": {"activation": "elu"}},
        optimizer={"lr": 0.5},
        network={"units": [3]},
        critic={"tau": 0.25},
    )
    assert config.agent_target == "own.OwnAgent"
    assert config.agent.encoder == NetworkConfig(units=(3,), activation="elu")
    assert config.agent.policy.opt_config.lr == 0.5
    assert config.agent.critics == MultiCriticConfig(
        5, NetworkConfig(units=(3,)), OptimizerConfig(lr=0.5), 0.25
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "overrides", "expected"),
    [
        ("dqn", "optimizer.lrr=1", "Unknown key optimizer.lrr. Did you mean optimizer.lr?"),
        ("dqn", "lr=1", "Unknown key lr. Did you mean optimizer.lr?"),
        ("dqn", "trainer.batch_size=8", "Did you mean agent.batch_size?"),
        ("sac", "agent.n_steps=128", "set trainer.opt_interval to n_steps × env.n_envs"),
        ("sac", "total_timesteps=100", "set trainer.max_env_steps"),
        ("sac", "agent.tau=0.1", "Did you mean critic.tau?"),
        ("sac", "critic.opt_config.rate=null", "Unknown key critic.opt_config.rate"),
        (
            "dqn",
            "optimizer.lr=-1",
            "optimizer.lr=-1 is not allowed: it must be a finite number of at least 0",
        ),
        ("dqn", "optimizer.lr=nan", "optimizer.lr=nan is not allowed"),
        ("sac", "critic.opt_config.lr=-1", "critic.opt_config.lr=-1 is not allowed"),
        (
            "sac",
            "critic.tau=1.5",
            "critic.tau=1.5 is not allowed: it must be a finite number of at least 0 and",
        ),
        ("dqn", "agent.tau=1.5", "at most 1"),
        ("sac", "critic.n_nets=0", "critic.n_nets=0 is not allowed: it must be a whole number of at least 1"),
        ("dqn", "agent.batch_size=0", "agent.batch_size=0 is not allowed"),
        ("dqn", "network.units=[64,0]", "network.units[1]=0 is not allowed"),
        ("dqn", "network.activation=rellu", "Did you mean relu?"),
        ("dqn", "trainer.opt_interval=0", "trainer.opt_interval=0 is not allowed"),
        ("dqn", "trainer.max_opts=0", "would never end"),
        ("dqn", "dataset.source=d.npz trainer.max_env_steps=5", "an offline run takes no env steps"),
        ("dqn", "dataset.source=d.npz trainer.eval_env_interval=5", "Use trainer.eval_interval"),
        ("dqn", "optimizer.kind=adam optimizer.weight_decay=0.01", "Remove it, or use optimizer=adamw"),
        (
            "sac",
            "actor.opt_config.kind=adam actor.opt_config.eps=1",
            "actor.opt_config.eps=1 is a field of AdamW",
        ),
        ("dqn", "critic.tau=0.1", "agent=dqn has no critic"),
        ("dqn", "agent.clip_td_err=[1,0]", "is reversed"),
        ("dqn", "agent.clip_td_err=1", "a list of 2 values"),
        ("sac", "actor.min_log_std=3", "actor.min_log_std=3 must be below actor.max_log_std=2"),
        ("bc", "", "dataset.source is not set"),
        ("dqn", "env.id=null", "Neither env.id nor dataset.source"),
        ("dqn", "device=gpu", "auto, cpu, cuda or cuda:N"),
        ("dqn", "compile=maybe", "auto, or true or false"),
        ("dqn", "callbacks.mine.every=3", "callbacks.mine names no class"),
        ("dqn", "agent._target_=no_such_module.Agent", "No module named 'no_such_module'"),
        ("dqn", "agent._target_=pathlib.Path", "is not an agent"),
    ],
)
def test_bad_input_is_refused_with_its_key_and_fix(changed, agent, overrides, expected):
    with pytest.raises(InputError) as refusal:
        changed(agent, overrides)
    assert expected in str(refusal.value)


def test_opening_weights_needs_no_budget_or_dataset():
    assert resolve({"agent": {"kind": "bc"}}, training=False).agent.kind == "bc"
