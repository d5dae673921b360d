"""Finite tasks, whose policies have exact values: logs drawn from them, and estimates beside those values."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from border_hydra.datasets.transitions import Transitions
from border_hydra.envs.spaces import Spaces
from border_hydra.fqe.estimator import Estimate, Estimator


@dataclass(frozen=True)
class Mdp:
    moves: np.ndarray  # (states, actions, states)
    pays: np.ndarray  # the same
    first: np.ndarray  # (states,)
    final: np.ndarray  # (states,) bool
    features: np.ndarray  # (states, width): what a log shows of a state
    behaviour: np.ndarray  # (states, actions)
    gamma: float

    @property
    def spaces(self) -> Spaces:
        return Spaces(Box(-np.inf, np.inf, self.features.shape[1:]), Discrete(self.behaviour.shape[1]))

    def values(self, policy: np.ndarray) -> np.ndarray:
        """Of each state, under an action for each."""
        taken = np.arange(len(policy)), policy
        moves = self.moves[taken] * ~self.final[:, None]
        return np.linalg.solve(
            np.eye(len(policy)) - self.gamma * moves, (moves * self.pays[taken]).sum(axis=1)
        )

    def extreme(self, sign: int, allowed: np.ndarray) -> np.ndarray:
        """The best policy, or with −1 the worst, by policy iteration."""
        policy = allowed.argmax(axis=1)
        for _ in range(20):
            q = (self.moves * (self.pays + self.gamma * self.values(policy))).sum(axis=2)
            policy = np.where(allowed, sign * q, -np.inf).argmax(axis=1)
        return policy

    def policies(self, count: int) -> list[np.ndarray]:
        """From the worst to the best, among the actions that the behaviour takes in 5% of visits or more."""
        allowed = self.behaviour >= np.minimum(0.05, self.behaviour.max(axis=1, keepdims=True))
        best, worst, rng = self.extreme(1, allowed), self.extreme(-1, allowed), np.random.default_rng(0)
        return [np.where(rng.random(len(best)) < share, best, worst) for share in np.linspace(0, 1, count)]

    def log(self, episodes: int, seed: int) -> Transitions:
        rng, rows = np.random.default_rng(seed), []
        behaviour, moves = self.behaviour.cumsum(axis=1), self.moves.cumsum(axis=2)
        for state in rng.choice(len(self.first), episodes, p=self.first):
            while not self.final[state]:
                action = behaviour[state].searchsorted(rng.random() * behaviour[state, -1], "right")
                after = moves[state, action].searchsorted(rng.random() * moves[state, action, -1], "right")
                rows.append((state, action, after))
                state = after
        states, actions, afters = np.array(rows).T
        features, ends = self.features.astype(np.float32), self.final[afters]
        rewards = self.pays[states, actions, afters].astype(np.float32)
        return Transitions(features[states], actions, rewards, features[afters], ends, np.zeros_like(ends))


class Lookup:
    """What an estimate needs of a policy."""

    def __init__(self, mdp: Mdp, actions: np.ndarray) -> None:
        self.spaces = mdp.spaces
        self._actions = dict(zip(map(bytes, mdp.features.astype(np.float32)), actions, strict=True))

    def act(self, obs: np.ndarray, masks: None) -> np.ndarray:
        return np.array([self._actions[bytes(row)] for row in obs])


def small_mdp(states: int = 20, actions: int = 3, seed: int = 0) -> Mdp:
    """Each action leads to one of three states, or ends the episode one time in twenty. The log is random."""
    rng = np.random.default_rng(seed)
    moves, final = np.zeros((states + 1, actions, states + 1)), np.arange(states + 1) == states
    for row in moves.reshape(-1, states + 1):
        row[rng.choice(states, 3, replace=False)], row[states] = 0.95 * rng.dirichlet(np.ones(3)), 0.05
    pays = rng.normal(size=(states + 1, actions, 1)) + rng.normal(size=states + 1)
    return Mdp(
        moves, pays, ~final / states, final, np.eye(states + 1), np.full(moves.shape[:2], 1 / actions), 0.95
    )


def sepsis(wheel: Path) -> Mdp:
    """ICU-Sepsis (Choudhary, Gupta and Thomas 2024): 47 measurements, and the clinicians' policy."""
    with zipfile.ZipFile(wheel) as files, files.open("icu_sepsis/envs/assets/dynamics.npz") as file:
        data = dict(np.load(file))
    final = np.arange(len(data["d_0"])) >= 713  # death, survival and the state after both
    behaviour = data["expert_policy"] + final[:, None]
    behaviour /= behaviour.sum(axis=1, keepdims=True)
    return Mdp(
        data["tx_mat"], data["r_mat"], data["d_0"], final, data["state_cluster_centers"], behaviour, 1.0
    )


def compare(
    mdp: Mdp, policies: int, episodes: int, seed: int, updates: int | None = None
) -> tuple[list[float], list[Estimate]]:
    """Each policy's exact value, and its estimate from one log."""
    tables = mdp.policies(policies)
    lookups: list[Any] = [Lookup(mdp, table) for table in tables]
    estimates = Estimator(mdp.log(episodes, seed), mdp.spaces, mdp.gamma, updates)(lookups)
    return [float(mdp.first @ mdp.values(table)) for table in tables], estimates
