"""Fitted Q evaluation (Le et al. 2019): Q(s, a) ← r + γ·Q(s′, π(s′)), for frozen policies.

A policy's actions are worked out beforehand, so the fits need none of its code, and all run as one pack.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor, nn

from border_hydra.agents import Agent, Batch, Group, Loss, Phase, Target, Tensors, td_loss
from border_hydra.config.parts import OptimizerConfig
from border_hydra.config.run import AgentConfig
from border_hydra.datasets.transitions import Transitions
from border_hydra.engine import Engine
from border_hydra.envs.spaces import Spaces
from border_hydra.fqe.inputs import FOLDS, Inputs, Pairs
from border_hydra.networks import frozen_copy

BATCH_SIZE = 128
WIDTH = 64
LEARNING_RATE = 3e-3
TAU = 0.1
_UPDATES_PER_STEP = 100  # for each step of the horizon, as a target reaches one step further in 1/τ updates
_PASSES = 20  # over a small dataset, after which a fit only memorises
_USUAL_UPDATES, _MOST_UPDATES = 3_000, 100_000
_WORTH_COMPILING = 200
_BLOCK = 4  # updates whose batches are drawn together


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
        hidden = [(nn.Linear(size, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU()) for size in (width, WIDTH)]
        self.net = nn.Sequential(*hidden[0], *hidden[1], nn.Linear(WIDTH, 1))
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

    def act(self, obs: Tensor) -> Tensor:
        return self.value(obs)  # the engine tries every agent's acting before it compiles

    def value(self, pairs: Tensor) -> Tensor:
        return (self.net_tgt(pairs).squeeze(1) + self.centre).clamp(self.low, self.high)

    def values_and_features(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the values, and the last hidden layer with a constant beside it."""
        features = self.net_tgt[:-1](torch.from_numpy(pairs))
        values = (self.net_tgt[-1](features).squeeze(1) + self.centre).clamp(self.low, self.high)
        return values.double().numpy(), np.hstack([features.numpy(), np.ones((len(pairs), 1))])

    def loss(self, batch: Batch, noise: Tensors) -> Loss:
        target = batch.reward + batch.continues * self.gamma * self.value(batch.next_obs)
        return Loss(td_loss(self.net(batch.obs).squeeze(1) + self.centre, target, batch.weight, "mse").value)


def default_updates(inputs: Inputs, gamma: float) -> int:
    """Choose enough updates for values to propagate back over several times the horizon."""
    horizon = 1 / (1 - gamma) if gamma < 1 else math.inf
    if ending := np.count_nonzero(inputs.data.terminated):
        horizon = min(horizon, 3 * len(inputs.data) / ending)  # a policy's episodes may outlast the data's
    fewest = min(_USUAL_UPDATES, _PASSES * len(inputs.data) / BATCH_SIZE)
    return round(min(max(_UPDATES_PER_STEP * horizon, fewest), _MOST_UPDATES))


def fitting(
    inputs: Inputs, policies: list[Pairs], gamma: float, scale: Scale, updates: int
) -> Iterator[list[list[Fit]]]:
    """Fit a network for each policy and fold, on the other folds. Yield them halfway, and at the end."""
    data = inputs.data
    fits = [[_new_fit(fold, inputs.width, gamma, scale, updates) for fold in range(FOLDS)] for _ in policies]
    members: list[Agent] = [fit for own in fits for fit in own]
    engine = Engine(members, "cpu", "native" if updates >= _WORTH_COMPILING else False)
    engine.bind([fit.configure_optimizers() for fit in members], has_hooks=False)
    batch = {
        name: array.reshape(len(fits), FOLDS, *array.shape[1:])
        for name, array in engine.stacked_batches.items()
    }
    # With a policy's rows sorted by fold, those of the other folds follow a fold's own, round the end.
    by_fold = [inputs.fold[each.rows].argsort(kind="stable") for each in policies]
    sizes = [np.bincount(inputs.fold[each.rows], minlength=FOLDS)[:, None] for each in policies]
    reward, continues, rng = data.reward / scale.unit, ~data.terminated, np.random.default_rng(0)
    for first in range(0, updates, _BLOCK):
        shares, blocks = (
            rng.random((_BLOCK, FOLDS, BATCH_SIZE)),
            [],
        )  # the same for all, which makes their order surer
        for pairs, own, size in zip(policies, by_fold, sizes, strict=True):
            places = own.take(size.cumsum(axis=0) + (shares * (len(own) - size)).astype(np.intp), mode="wrap")
            rows = pairs.rows[places]
            now, after = (
                inputs.joined(inputs.obs, pairs.logged, rows),
                inputs.joined(inputs.next_obs, pairs.following, rows),
            )
            blocks.append(
                {
                    "obs": now,
                    "next_obs": after,
                    "reward": reward[rows],
                    "continues": continues[rows],
                    "weight": pairs.rarity[places],
                }
            )
        for update in range(first + 1, min(first + _BLOCK, updates) + 1):
            for policy, block in enumerate(blocks):
                for name, values in block.items():
                    batch[name][policy] = values[update - first - 1]
            engine.update(update, [])
            engine.soft_update(update, update)
            if update == (updates + 1) // 2:
                yield fits
        engine.follow_schedules(update)
    yield fits


def _new_fit(seed: int, width: int, gamma: float, scale: Scale, updates: int) -> Fit:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Fit(width, gamma, scale, updates)
