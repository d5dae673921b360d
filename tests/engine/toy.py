"""A small agent that uses all that an agent may declare, and the plain way to train it."""

import copy
from dataclasses import dataclass, field

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_map

from border_hydra.agents.core.base import Agent, Group, Loss, Noise, Phase, Target
from border_hydra.agents.core.batch import batch_type
from border_hydra.agents.core.build import build_agent
from border_hydra.config.agents import AgentConfig
from border_hydra.config.parts import OptimizerConfig
from border_hydra.config.resolve import resolve
from border_hydra.engine import Engine
from border_hydra.envs.spaces import Spaces
from border_hydra.networks.training_layer import updating

CONTINUOUS = Spaces(gym.spaces.Box(-5, 5, (3,)), gym.spaces.Box(-1, 1, (2,)))
DISCRETE = Spaces(gym.spaces.Box(-5, 5, (3,)), gym.spaces.Discrete(3))

PIXELS = Spaces(gym.spaces.Box(0, 255, (4, 36, 36), np.uint8), gym.spaces.Discrete(3))


@dataclass(frozen=True)
class ToyConfig(AgentConfig):
    batch_size: int = 6
    optimizer: OptimizerConfig = field(default_factory=lambda: OptimizerConfig(lr=0.01, eps=1e-3))
    gamma: float = 0.9
    tau: float = 0.1
    actor_every: int = 2


class Toy(Agent):
    """An actor and a critic that both train one encoder."""

    def __init__(self, config, spaces):
        super().__init__(config, spaces)
        self.encoder, self.actor, self.critic = nn.Linear(3, 5), nn.Linear(5, 2), nn.Linear(7, 1)
        self.critic_target = copy.deepcopy(self.critic).requires_grad_(False)
        self.actor_target = copy.deepcopy(self.actor).requires_grad_(False)
        self.scalar("gamma", config.gamma)
        self.scalar("tau", config.tau)

    def q(self, critic, obs, action):
        return critic(torch.cat([self.encoder(obs).tanh(), action], -1)).squeeze(-1)

    def critic_loss(self, batch, noise):
        with torch.no_grad():
            action = self.actor_target(self.encoder(batch.next_obs)) + noise["smoothing"]
            future = self.q(self.critic_target, batch.next_obs, action)
        error = (
            self.q(self.critic, batch.obs, batch.action) - batch.reward - batch.discount(self.gamma) * future
        )
        return Loss(error.square().mean(), {"future": future.mean()}, error.abs())

    def actor_loss(self, batch, noise):
        return Loss(-self.q(self.critic, batch.obs, self.act(batch.obs)).mean())

    def phases(self):
        def group(*modules):
            return [Group([p for module in modules for p in module.parameters()], self.config.optimizer)]

        return [
            Phase("critic", self.critic_loss, group(self.critic, self.encoder)),
            Phase("actor", self.actor_loss, group(self.encoder, self.actor), self.config.actor_every),
        ]

    def targets(self):
        return [
            Target(list(self.critic.parameters()), list(self.critic_target.parameters()), self.tau),
            Target(list(self.actor.parameters()), list(self.actor_target.parameters()), self.tau, 2, "opt"),
        ]

    def update_noise(self):
        return {"smoothing": Noise("normal", (2,))}

    def explore_noise(self):
        return {"jitter": Noise("uniform", (2,))}

    def act(self, obs):
        return self.actor(self.encoder(obs)).tanh()

    def explore(self, obs, noise, env_steps):
        return self.act(obs) + noise["jitter"] / env_steps


def toy(seed=0, cls=Toy, **config):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return cls(ToyConfig(**config), CONTINUOUS)


def unequal_toys(**config):
    return [
        toy(0, **config),
        toy(1, optimizer=OptimizerConfig("adam", 0.03, eps=1e-3, max_grad_norm=0.2), gamma=0.5, **config),
        toy(2, optimizer=OptimizerConfig("adamw", 0.02, 0.5, 0.9, 1e-2, 0.3, "linear", 4), tau=0.4, **config),
    ]


def real_agents(kind, size, pixels=False):
    """Members with unequal optimizers. A large eps keeps rounding from deciding a tiny gradient's step."""
    optimizers = [
        {"kind": "adamw", "lr": 0.01, "eps": 1e-3, "weight_decay": 0.2, "max_grad_norm": 0.1},
        {"kind": "adamw", "lr": 0.02, "eps": 1e-3, "schedule": "linear", "schedule_opts": 3},
        {"kind": "adam", "lr": 0.003, "max_grad_norm": 5.0},
    ]
    raw = {
        "agent": {"kind": kind, "batch_size": 6},
        "network": {"kind": "atari_cnn"} if pixels else {"units": [8, 8]},
        "env": {"id": "Pendulum-v1"},
        "trainer": {"max_opts": 5},
    }
    if kind in ("sac", "cql"):
        raw["agent"]["ent_coef_mode"] = {"kind": "auto"}
        raw["actor"] = {"action_limit": {"kind": "tanh"}}
    if kind == "xqc":
        raw |= {"network": {"kind": "xqc", "units": [8, 8]}, "critic": {"n_atoms": 11, "tau": 0.3}}
        optimizers[2] |= {"kind": "adamw", "eps": 1e-3}  # a bias before a batch norm has no true gradient
    if kind in ("bc", "flow_bc"):
        raw["dataset"] = {"source": "unread.npz"}
    spaces = PIXELS if pixels else DISCRETE if kind in ("bc", "dqn", "iqn", "pqn") else CONTINUOUS
    return [build_agent(resolve(raw | {"optimizer": optimizers[i]}), spaces, i) for i in range(size)]


def bound(agents, compile=False, device="cpu"):
    engine = Engine(agents, device, compile)
    engine.bind([agent.configure_optimizers() for agent in agents])
    return engine


def random_batch(agent, rng, size=None):
    size, spaces = size or agent.config.batch_size, agent.spaces

    def floats(*shape):
        return rng.uniform(-0.9, 0.9, (size, *shape)).astype(np.float32)

    def obs():
        return rng.integers(0, 256, (size, *spaces.obs_shape), np.uint8) if spaces.pixels else floats(3)

    spec = agent.data_spec()
    return {name: floats(*spec.fields(spaces)[name].shape) for name in spec.added(spaces)} | {
        "obs": obs(),
        "action": rng.integers(0, spaces.action_dim, size) if spaces.discrete else floats(spaces.action_dim),
        "reward": floats(),
        "next_obs": obs(),
        "continues": rng.integers(0, 2, size).astype(np.float32),
        "steps": rng.integers(1, 4, size).astype(np.float32),
        "weight": 1 + floats(),
    }


def run(engine, updates, seeds=None, edit=lambda update, batches: None):
    """Two updates to an opt. A member's data depend on its seed and the update's number alone."""
    for update in updates:
        rngs = [np.random.default_rng([seed, update]) for seed in seeds or range(len(engine.agents))]
        for agent, rng, out in zip(engine.agents, rngs, engine.batches, strict=True):
            for name, values in random_batch(agent, rng).items():
                out[name][...] = values
        edit(update, engine.batches)
        engine.follow_schedules((update - 1) // 2)
        engine.update(update, rngs)
        engine.soft_update(update, None if update % 2 else update // 2)
    return engine


def draw(specs, rng, size):
    draws = {"normal": rng.standard_normal, "uniform": rng.random}
    return {k: torch.tensor(draws[s.kind]((size, *s.shape), dtype=np.float32)) for k, s in specs.items()}


def run_plainly(agent, updates, seed):
    """What `run` should do, with torch.optim and no engine. Returns the latest losses and priorities."""
    optimizers, latest, priorities = {}, {}, None
    for update in updates:
        rng = np.random.default_rng([seed, update])
        kind = batch_type(agent.data_spec().added(agent.spaces))
        batch = kind(**{name: torch.tensor(values) for name, values in random_batch(agent, rng).items()})
        noise = draw(agent.update_noise(), rng, agent.config.batch_size)
        for phase in agent.phases():
            if update % phase.every:
                continue
            agent.zero_grad()
            trained = {parameter for group in phase.groups for parameter in group.parameters}
            layers = {each for each in agent.modules() if trained & set(each.parameters(recurse=False))}
            with updating(None, layers) as renewed:
                loss = phase.loss(batch, noise)
            loss.value.backward()
            latest |= {k: v.item() for k, v in {f"loss_{phase.name}": loss.value, **loss.metrics}.items()}
            priorities = priorities if loss.priorities is None else loss.priorities.detach().numpy()
            for i, group in enumerate(phase.groups):
                if (phase.name, i) not in optimizers:
                    optimizers[phase.name, i] = torch_optimizer(group)
                step_plainly(group, optimizers[phase.name, i], (update - 1) // 2)
            for name, value in loss.buffers.items():
                agent.get_buffer(name).copy_(value)
            for (layer, name), value in renewed.items():
                layer.get_buffer(name).copy_(value)
            for layer in (each for each in layers if getattr(each, "unit_axis", None)):
                layer.weight.data = nn.functional.normalize(layer.weight.data, dim=layer.unit_axis)
        for target in agent.targets():
            if update % (target.every * (2 if target.unit == "opt" else 1)) == 0:
                for online, copied in zip(target.online, target.target, strict=True):
                    copied.data = target.tau * online.data + (1 - target.tau) * copied.data
    return latest, priorities


def torch_optimizer(group):
    config = group.optimizer
    decay = config.weight_decay if config.kind == "adamw" else 0
    return torch.optim.AdamW(group.parameters, config.lr, (config.beta1, config.beta2), config.eps, decay)


def step_plainly(group, optimizer, opts):
    config = group.optimizer
    if config.schedule == "linear":
        optimizer.param_groups[0]["lr"] = config.lr * (max(0, 1 - opts / config.schedule_opts) or 0.01)
    if config.max_grad_norm:
        nn.utils.clip_grad_norm_(group.parameters, config.max_grad_norm)
    optimizer.step()


def weights(agent):
    return {name: p.detach().cpu().clone() for name, p in agent.named_parameters()}


def assert_trains_plainly(make_agents, compile=False, device="cpu", updates=range(1, 8)):
    engine = run(bound(make_agents(), compile, device), updates)
    assert engine.compiled == bool(compile)
    for member, plain in enumerate(make_agents()):
        losses, priorities = run_plainly(plain, updates, member)
        torch.testing.assert_close(weights(engine.agents[member]), weights(plain), rtol=1e-4, atol=2e-5)
        torch.testing.assert_close(engine.metrics()[member], losses, rtol=1e-3, atol=1e-4)
        if priorities is not None:
            np.testing.assert_allclose(engine.priorities()[member], priorities, rtol=1e-3, atol=1e-4)
    return engine


def assert_same_bits(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def assert_explores_plainly(engine):
    batches = [random_batch(agent, np.random.default_rng(0), 4) for agent in engine.agents]
    obs = np.stack([batch["obs"] for batch in batches])
    actions = engine.explore(obs, {}, [np.random.default_rng(m) for m in range(len(obs))], 50_000)["action"]
    for member, agent in enumerate(engine.agents):
        noise = draw(agent.explore_noise(), np.random.default_rng(member), 4)
        given = (torch.tensor(obs[member]), noise, torch.tensor(50_000.0))
        expected = agent.explore(*tree_map(lambda tensor: tensor.to(engine.device), given))
        expected = getattr(expected, "action", expected)
        np.testing.assert_allclose(actions[member], expected.detach().cpu().numpy(), atol=1e-5)
