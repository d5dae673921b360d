"""Fitted Q evaluation (Le et al. 2019): Q(s, a) ← r + γ·Q(s′, π(s′)), for frozen policies.

A policy's actions are worked out beforehand, so the fits need none of its code, and all run as one pack.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor

from border_hydra.agents import Agent, Batch, Group, Loss, Phase, Target, Tensors, td_loss
from border_hydra.config.parts import NetworkConfig, OptimizerConfig
from border_hydra.config.run import AgentConfig
from border_hydra.datasets.transitions import Transitions
from border_hydra.engine import Engine
from border_hydra.envs.spaces import Spaces
from border_hydra.fqe.inputs import Inputs
from border_hydra.networks import Mlp, frozen_copy

FITS = 5  # for each policy, each with its own initial weights and its own weighting of the episodes
BATCH_SIZE = 128
NETWORK = NetworkConfig(units=(64, 64), layer_norm=True)
LEARNING_RATE = 3e-3
TAU = 0.1
_UPDATES_PER_STEP = 100  # for each step of the horizon, as a target reaches one step further in 1/τ updates
_FEWEST_UPDATES, _MOST_UPDATES = 3_000, 100_000
_WORTH_COMPILING = 500
_STAGES = 20  # how often the estimate is recorded during a fit
_MOST_STARTS = 20_000


class Scale(NamedTuple):
    """The typical size and the bounds of the data's returns, in the rewards' units."""

    centre: float
    unit: float
    low: float  # no policy can earn less, or more, by the data's rewards
    high: float

    @classmethod
    def of(cls, data: Transitions, gamma: float) -> "Scale":
        returns = data.returns_to_go(gamma, float(data.reward.mean()) / (1 - gamma) if gamma < 1 else 0.0)
        unit = max(float(returns.std()), float(np.abs(returns).mean()) / 10) or 1.0
        ends, others = data.reward[data.terminated].tolist(), data.reward[~data.terminated]
        for reward in (float(others.min()), float(others.max())) if len(others) else ():
            if gamma < 1:  # the return of earning it for ever
                ends.append(reward / (1 - gamma))
            else:
                ends.append(math.copysign(math.inf, reward) if reward else 0.0)
        return cls(float(returns.mean()), unit, min(ends), max(ends))


class Fit(Agent):
    """One Q-network to fit, written as an agent so that the engine can compile and pack it.

    A batch's `obs` is s joined with a, and its `next_obs` is s′ joined with π(s′). Values are multiples of
    `Scale.unit`.
    """

    gamma: Tensor
    tau: Tensor
    centre: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, width: int, gamma: float, scale: Scale, updates: int) -> None:
        super().__init__(AgentConfig(BATCH_SIZE), Spaces(Box(-np.inf, np.inf, (width,)), Discrete(1)))
        self.net = Mlp(width, 1, NETWORK)
        self.net_tgt = frozen_copy(self.net)
        self.adam = OptimizerConfig("adam", LEARNING_RATE, schedule="linear", schedule_opts=updates)
        self.scalar("gamma", gamma)
        self.scalar("tau", TAU)
        for name in ("centre", "low", "high"):
            self.scalar(name, getattr(scale, name) / scale.unit)

    def phases(self) -> list[Phase]:
        return [Phase("critic", self.loss, [Group(list(self.net.parameters()), self.adam)])]

    def targets(self) -> list[Target]:
        return [Target(list(self.net.parameters()), list(self.net_tgt.parameters()), self.tau)]

    def value(self, pairs: Tensor) -> Tensor:
        return (self.net_tgt(pairs).squeeze(1) + self.centre).clamp(self.low, self.high)

    def loss(self, batch: Batch, noise: Tensors) -> Loss:
        target = batch.reward + batch.continues * self.gamma * self.value(batch.next_obs)
        return Loss(td_loss(self.net(batch.obs).squeeze(1) + self.centre, target, batch.weight, "mse").value)


def default_updates(inputs: Inputs, gamma: float) -> int:
    """Choose enough updates for values to propagate back over several times the horizon."""
    horizon = 1 / (1 - gamma) if gamma < 1 else math.inf
    if ending := np.count_nonzero(inputs.data.terminated):
        horizon = min(horizon, 3 * len(inputs.data) / ending)  # a policy's episodes may outlast the data's
    return round(min(max(_UPDATES_PER_STEP * horizon, _FEWEST_UPDATES), _MOST_UPDATES))


def fitted_values(
    inputs: Inputs, own: np.ndarray, following: np.ndarray, gamma: float, scale: Scale, updates: int
) -> np.ndarray:
    """Fit the Q-networks, and return the start states' mean value as it evolves: (stages, policies, FITS).

    `own` and `following` are each policy's actions at every `obs` and at every `next_obs`.
    """
    data, policies, split, end = inputs.data, len(own), inputs.obs_width, inputs.pair_width
    fits = [_new_fit(seed, inputs.width, gamma, scale, updates) for _ in own for seed in range(FITS)]
    engine = Engine(list(fits), "cpu", "native" if updates * policies >= _WORTH_COMPILING else False)
    engine.bind([fit.configure_optimizers() for fit in fits])
    batch = {
        name: array.reshape(policies, FITS, *array.shape[1:])
        for name, array in engine.stacked_batches.items()
    }
    # The Bayesian bootstrap. All policies get the same weights and rows, which makes their order surer.
    rng = np.random.default_rng(0)
    weights = rng.exponential(size=(FITS, len(inputs.starts)))
    weights /= weights.mean(axis=0)  # so that the fits together count each episode once
    shares = np.cumsum(weights * inputs.lengths, axis=1)
    shares /= shares[:, -1:]
    some = np.linspace(0, len(inputs.starts) - 1, min(len(inputs.starts), _MOST_STARTS)).astype(np.intp)
    first_obs, first = inputs.obs(data.obs[inputs.starts[some]]), own[:, inputs.starts[some]]
    agreeing = np.ones((len(some), inputs.width - end), np.float32)
    batch["next_obs"][..., end:] = 1

    def start_values() -> np.ndarray:
        values = np.empty((policies, FITS))
        for policy, seed in np.ndindex(values.shape):
            pairs = torch.tensor(np.hstack([first_obs, inputs.action(first[policy]), agreeing]))
            each = fits[policy * FITS + seed].value(pairs).numpy()
            values[policy, seed] = scale.unit * np.average(each, weights=weights[seed, some])
        return values

    stages = []
    for update in range(1, updates + 1):
        which, within = rng.random((2, FITS, BATCH_SIZE))
        episodes = np.array([each.searchsorted(drawn) for each, drawn in zip(shares, which, strict=True)])
        rows = inputs.starts[episodes] + (within * inputs.lengths[episodes]).astype(np.intp)
        batch["obs"][..., :split] = inputs.obs(data.obs[rows])
        batch["obs"][..., split:end] = inputs.action(data.action[rows])
        batch["obs"][..., end:] = inputs.agreement(data.action[rows], own[:, rows])
        batch["next_obs"][..., :split] = inputs.obs(data.next_obs[rows])
        batch["next_obs"][..., split:end] = inputs.action(following[:, rows])
        batch["reward"][...], batch["continues"][...] = data.reward[rows] / scale.unit, ~data.terminated[rows]
        engine.update(update, [])
        engine.soft_update(update, update)
        if update * _STAGES % updates < _STAGES:
            stages.append(start_values())
        if update % 20 == 0:
            engine.follow_schedules(update)
    return np.array(stages)


def _new_fit(seed: int, width: int, gamma: float, scale: Scale, updates: int) -> Fit:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Fit(width, gamma, scale, updates)
