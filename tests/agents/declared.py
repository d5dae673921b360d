"""One small agent for each kind of declaration, on a task whose observations show what each must get.

Every loss depends on what was declared, so a resume that lost it would end with other weights. Every agent
reports `error`, which is 0 when it got the right values, and `seen`, which is above 0 if it got any.
"""

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from border_hydra.agents import Acted, Agent, DataSpec, Derived, Field, Group, Loss, Next, Noise, Phase
from border_hydra.config.agents import SacConfig
from border_hydra.networks import TrainingLayer


class Countdown(gym.Env):
    """Shows the steps taken, the steps left and a random number. An action equal to the first pays 1."""

    observation_space = gym.spaces.Box(-9, 9, (3,))
    action_space = gym.spaces.Box(-9, 9, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.taken, self.length = 0, int(self.np_random.integers(2, 8))
        return self.observe(), {}

    def step(self, action):
        reward = 1 - abs(float(action[0]) - self.taken)
        self.taken += 1
        over = self.taken == self.length
        return self.observe(), reward, over and self.length % 2 == 0, over and self.length % 2 == 1, {}

    def observe(self):
        return np.float32([self.taken, self.length - self.taken, self.np_random.uniform(-1, 1)])


gym.register("Countdown-v0", entry_point=Countdown)


class Small(Agent):
    config_class = SacConfig  # for its batch size and an optimizer

    def __init__(self, config, spaces):
        super().__init__(config, spaces)
        self.net = nn.Linear(3, 1)

    def phases(self):
        return [
            Phase("fit", self.loss, [Group(list(self.parameters()), self.config.actor_config.opt_config)])
        ]

    def act(self, obs):
        return obs[:, 2:]

    def fit(self, inputs, target, error, seen, **more):
        value = (self.net(inputs).squeeze(1) - target).square().mean()
        return Loss(value, {"error": error.abs().max(), "seen": seen.abs().mean()}, **more)


class Following(Small):
    def data_spec(self):
        return DataSpec(derived={"next_action": Next("action")})

    def loss(self, batch, noise):
        # The newest row has no next step yet, so the flag is checked one way only.
        wrong = batch.next_action[:, 0] - batch.next_obs[:, 2]
        error = batch.has_next * (wrong.abs() + (batch.next_obs[:, 1] == 0))
        return self.fit(batch.obs, batch.next_action[:, 0], error, batch.has_next)


class Storing(Small):
    def data_spec(self):
        return DataSpec(stored={"jitter": Field((1,)), "step": Field(dtype="int64")})

    def explore_noise(self):
        return {"jitter": Noise("normal", (1,))}

    def explore(self, obs, noise, env_steps):
        return Acted(self.act(obs) + noise["jitter"], {"jitter": noise["jitter"], "step": obs[:, 0].long()})

    def loss(self, batch, noise):
        error = (batch.obs[:, 2:] + batch.jitter - batch.action)[:, 0].abs() + (
            batch.step - batch.obs[:, 0]
        ).abs()
        return self.fit(batch.obs, batch.jitter[:, 0], error, batch.jitter)


class OnPolicy(Small):
    """Its derived fields are the steps left in the episode, as far as the rollout shows, and a prediction."""

    def data_spec(self):
        return DataSpec("rollout", derived={"left": Derived(self.left), "old": Derived(self.predicted)})

    def left(self, rollout):
        left, counts = rollout.next_obs[-1, :, 1], []
        for ends in rollout.ends.flip(0):
            left = 1 + (1 - ends) * left
            counts.append(left)
        return torch.stack(counts[::-1])

    def predicted(self, rollout):
        return self.net(rollout.obs).squeeze(-1)

    def loss(self, batch, noise):
        return self.fit(batch.obs, (batch.left + batch.old) / 2, batch.left - batch.obs[:, 1], batch.left)


class Remembering(Small):
    """It counts its steps without looking, which earns 1 at each."""

    def data_spec(self):
        return DataSpec(state={"count": Field((1,))})

    def act(self, obs, state):
        return Acted(state["count"] + 0 * self.net(obs), state={"count": state["count"] + 1})

    def loss(self, batch, noise):
        return self.fit(batch.obs, batch.count[:, 0], batch.count[:, 0] - batch.obs[:, 0], batch.count)


class Norm(TrainingLayer):
    """Batch norm without scale and shift."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(3))
        self.register_buffer("var", torch.ones(3))

    def forward(self, x):
        mean, var = self.mean, self.var
        if self.updating:
            self.renew(mean=mean.lerp(x.mean(0), 0.1), var=var.lerp(x.var(0), 0.1))
            mean, var = x.mean(0), x.var(0, correction=0)
        return (x - mean) / (var + 1e-5).sqrt()


class Renewing(Small):
    def __init__(self, config, spaces):
        super().__init__(config, spaces)
        self.norm = Norm()
        self.register_buffer("fibonacci", torch.zeros(()))
        self.register_buffer("following", torch.ones(()))

    def act(self, obs):
        return self.net(self.norm(obs))

    def loss(self, batch, noise):
        a, b = self.fibonacci, self.following  # modulo 10, where b² − ab − a² is 1 or 9
        identity = (b * b - a * b - a * a).remainder(10)
        renewed = {"fibonacci": b, "following": (a + b).remainder(10)}
        return self.fit(self.norm(batch.obs), a, (identity - 1) * (identity - 9), a, buffers=renewed)


class Dropout(TrainingLayer):
    def forward(self, x):
        return 2 * x * (self.draw("uniform", *x.shape) < 0.5) if self.updating else x


class Noisy(Small):
    def __init__(self, config, spaces):
        super().__init__(config, spaces)
        self.dropout = Dropout()

    def update_noise(self):
        return {"shift": Noise("normal", per="update")}

    def act(self, obs):
        return self.net(self.dropout(obs))

    def loss(self, batch, noise):
        assert noise["shift"].shape == ()
        first, second = (self.dropout(torch.ones_like(batch.obs)) for _ in range(2))
        return self.fit(first * batch.obs, noise["shift"], first * (first - 2), first - second)


AGENTS = {cls.__name__.lower(): cls for cls in (Following, Storing, OnPolicy, Remembering, Renewing, Noisy)}


def overrides(name):
    own = {
        "onpolicy": ("trainer.opt_interval=16", "agent.n_updates_per_opt=3"),
        "following": ("buffer.n_step=2",),
        "remembering": ("trainer.warmup_actions=random", "trainer.warmup_period=11"),
    }
    agent = f"agent._target_={__name__}.{AGENTS[name].__name__}"
    task = (f"env.id={__name__}:Countdown-v0", "env.n_envs=2", "trainer.warmup_actions=policy")
    raw = ("env.normalize_obs=false", "env.normalize_reward=false")  # the losses check the values themselves
    return ("agent=sac", agent, *task, *raw, *own.get(name, ()))
