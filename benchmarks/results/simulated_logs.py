"""Logs of tasks whose values are known, each with policies that were fitted to its training episodes.

A log is split as a run with no environment splits it, and the policies are estimated on the held-out part.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy.spatial import KDTree

from benchmarks.results.tabular import Lookup, small_mdp
from border_hydra import supplied
from border_hydra.config.run import DatasetConfig
from border_hydra.datasets.load import load_dataset
from border_hydra.datasets.transitions import Transitions
from border_hydra.envs.spaces import Spaces
from border_hydra.fqe.estimator import Estimator

TRIALS = 40_000  # episodes that give a true value where no formula does
Rule = Callable[[np.ndarray], np.ndarray]


class Acting:
    def __init__(self, spaces: Spaces, rule: Rule) -> None:
        self.spaces, self._rule = spaces, rule

    def act(self, obs: np.ndarray, masks: None) -> np.ndarray:
        return self._rule(obs)


def split(spaces: Spaces, **columns: np.ndarray) -> tuple[Transitions, Transitions]:
    with supplied.supplying(dataset=columns):
        dataset = load_dataset(DatasetConfig(supplied.name_for("log")), spaces)
    return dataset.train, dataset.rows_to_estimate_on()


def memoriser(train: Transitions, lucky: np.ndarray) -> Rule:
    """The action of the nearest training row that was `lucky`: perfect on those rows, and little else."""
    tree, actions = KDTree(train.obs[:][lucky]), train.action[lucky]
    return lambda obs: actions[tree.query(obs)[1]]


def compared(estimator: Estimator, policies: list[Any], true: list[float], logged: float) -> dict[str, Any]:
    return {"true": true, "logged": logged, "estimates": [vars(each) for each in estimator(policies)]}


def one_step(seed: int, propensities: bool) -> dict[str, Any]:
    """Four offers to 5,000 customers, of whom some buy. The logger favours offers by the customer."""
    rng, spaces = np.random.default_rng(seed), Spaces(Box(-np.inf, np.inf, (5,)), Discrete(4))
    taste, favour = rng.normal(size=(2, 5, 4)) / 2

    def buys(obs: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(1 - obs @ taste - np.sin(2 * obs[:, :4])))

    def shown(obs: np.ndarray) -> np.ndarray:
        liking = np.exp(obs @ (favour + taste / 2))
        return 0.05 + 0.8 * liking / liking.sum(axis=1, keepdims=True)

    obs, others = (rng.normal(size=(count, 5)).astype(np.float32) for count in (5_000, TRIALS))
    taken = np.arange(len(obs)), (shown(obs).cumsum(axis=1) < rng.random((len(obs), 1))).sum(axis=1)
    columns = {"propensity": shown(obs)[taken]} if propensities else {}
    bought = rng.random(len(obs)) < buys(obs)[taken]
    train, held_out = split(
        spaces, obs=obs, action=taken[1], reward=bought, terminal=np.ones(len(obs)), **columns
    )
    rules = [memoriser(train, train.reward > 0), lambda x: buys(x).argmax(1), lambda x: buys(x).argmin(1)]
    true = [float(buys(others)[np.arange(TRIALS), rule(others)].mean()) for rule in rules]
    logged = float((buys(others) * shown(others)).sum(axis=1).mean())
    return compared(Estimator(held_out, spaces, 1.0), [Acting(spaces, rule) for rule in rules], true, logged)


def finite(seed: int) -> dict[str, Any]:
    """40 states and noisy rewards. One policy is the best for the noise of the training episodes."""
    mdp = replace(small_mdp(states=40, seed=seed), gamma=0.9)
    log = mdp.log(500, seed)
    reward = log.reward + 4 * np.random.default_rng(seed).normal(size=len(log))
    columns = {"obs": log.obs[:], "action": log.action, "next_obs": log.next_obs[:]}
    train, held_out = split(mdp.spaces, **columns, reward=reward, terminal=log.terminated)
    paid, seen = np.zeros((2, *mdp.moves.shape))
    steps = train.obs[:].argmax(axis=1), train.action, train.next_obs[:].argmax(axis=1)
    np.add.at(paid, steps, train.reward)
    np.add.at(seen, steps, 1)
    believed = replace(
        mdp, moves=seen / np.maximum(seen.sum(axis=2, keepdims=True), 1), pays=paid / np.maximum(seen, 1)
    )
    every = np.ones(mdp.behaviour.shape, bool)
    tables = [believed.extreme(1, every), mdp.extreme(1, every), mdp.extreme(-1, every)]
    moves, earned = (each.mean(axis=1, keepdims=True) for each in (mdp.moves, mdp.moves * mdp.pays))
    at_random = replace(mdp, moves=moves, pays=earned / np.maximum(moves, 1e-12))
    true, logged = [float(mdp.first @ mdp.values(table)) for table in tables], at_random.values(0 * tables[0])
    policies = [Lookup(mdp, table) for table in tables]
    return compared(Estimator(held_out, mdp.spaces, mdp.gamma), policies, true, float(mdp.first @ logged))


def continuous(seed: int) -> dict[str, Any]:
    """A drifting level is pushed towards 0, at a cost. Episodes time out after 25 steps."""
    rng, gamma = np.random.default_rng(seed), 0.8
    spaces = Spaces(Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,)))

    def play(rule: Rule, episodes: int, steps: int) -> list[np.ndarray]:
        obs, rows = rng.normal(size=(episodes, 2)), []
        for _ in range(steps):
            action = rule(obs).clip(-1, 1)
            after = obs @ [[0.8, 0], [0.3, 0.7]] + [0.5, 0] * action + 0.3 * rng.normal(size=obs.shape)
            rows.append(
                (obs, action, -abs(obs[:, 0]) - 0.3 * action[:, 0] ** 2 + rng.normal(size=episodes), after)
            )
            obs = after
        return [np.stack(column, axis=1) for column in zip(*rows, strict=True)]

    def value(rule: Rule) -> float:
        return float(play(rule, TRIALS // 8, 30)[2].mean(axis=0) @ gamma ** np.arange(30))

    def logger(obs: np.ndarray) -> np.ndarray:
        return -0.2 * obs[:, :1] + 0.6 * rng.normal(size=(len(obs), 1))

    obs, action, reward, after = play(logger, 400, 25)
    ends = {"terminal": np.zeros(400), "timeout": np.ones(400)}
    train, held_out = split(spaces, obs=obs, action=action, reward=reward, next_obs=after, **ends)
    rules = [memoriser(train, train.reward > 1), lambda x: -0.6 * x[:, :1], lambda x: 0.1 * x[:, :1]]
    policies = [Acting(spaces, rule) for rule in rules]
    return compared(Estimator(held_out, spaces, gamma), policies, list(map(value, rules)), value(logger))


KINDS: dict[str, Callable[[int], dict[str, Any]]] = {
    "one-step-propensities": lambda seed: one_step(seed, True),
    "one-step": lambda seed: one_step(seed + 1000, False),
    "finite": finite,
    "continuous": continuous,
}
