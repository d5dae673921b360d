"""Measuring how often a policy takes an action that the data does not take in similar states."""

import numpy as np
import torch

from border_hydra.envs.spaces.actions import Vector
from border_hydra.fqe.inputs import Inputs

_STATES, _CANDIDATES, _NEIGHBOURS = 500, 50_000, 50
_NEAR = 0.25  # of the actions' standard deviation


class Neighbours:
    """Holds a sample of the data's `rows`, and for each the actions taken at the nearest observations."""

    def __init__(self, inputs: Inputs) -> None:
        data, self._inputs = inputs.data, inputs
        among = np.random.default_rng(0).choice(len(data), min(len(data), _CANDIDATES), replace=False)
        self.rows = among[:_STATES]
        obs, continuous = torch.tensor(inputs.obs[among]), isinstance(inputs.actions, Vector)
        distances = torch.cdist(obs[:_STATES], obs).fill_diagonal_(torch.inf)
        # With many options, more neighbours are needed before a common one is sure to be among them.
        count = min(_NEIGHBOURS if continuous else max(_NEIGHBOURS, 8 * inputs.actions.dim), len(among) - 1)
        nearest = distances.topk(max(count, 1), largest=False).indices.numpy()
        self._actions = data.action[among[nearest]]
        # In many dimensions the data's own actions lie far from their neighbours' too.
        self._near = max(_NEAR, float(np.quantile(self._gaps(data.action[self.rows]), 0.95))) * continuous

    def straying(self, actions: np.ndarray) -> float:
        """Given an action for each of `rows`, return the share that are far from all their neighbours'."""
        return float(np.mean(self._gaps(actions) > self._near))

    def _gaps(self, actions: np.ndarray) -> np.ndarray:
        """Return the RMS distance from each action to the nearest of its neighbours' actions."""
        if isinstance(self._inputs.actions, Vector):
            apart = self._inputs.action(self._actions) - self._inputs.action(actions[:, None])
        else:
            apart = (self._actions != actions[:, None]).reshape(*self._actions.shape[:2], -1)
        return np.sqrt(np.square(apart, dtype=np.float32).mean(axis=2).min(axis=1))
