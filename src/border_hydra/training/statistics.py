"""The statistics that a member's observations and rewards are scaled by, from its dataset and its steps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from border_hydra.agents.core.scaling import LIMIT, Scaling
from border_hydra.config.run import RunConfig
from border_hydra.datasets.load import Dataset
from border_hydra.datasets.moments import Moments
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.actions import UNBOUNDED
from border_hydra.envs.steps import Steps
from border_hydra.runs.state_file import State

LARGEST_RETURN = 5.0  # in the networks' units
# Statistics are handed to the agent once they have grown by this share, or by this many steps.
_STALE_SHARE, _STALE_STEPS = 1 / 64, 128
_MERGED_BLOCKS = 8  # a merge has a fixed cost, which several blocks share

MeanAndScale = tuple[np.ndarray, np.ndarray]


def obs_mean_and_scale(spaces: Spaces, seen: Moments) -> MeanAndScale:
    """Return the mean and the deviation, widened to keep all that was seen within the limit."""
    if spaces.clipped:
        return seen.mean, np.sqrt(seen.var)
    mean, var = seen.mean.copy(), seen.var.copy()
    low, high = seen.low.copy(), seen.high.copy()
    for image in spaces.images:  # a convolution needs one scale for all of a channel
        axes = tuple(axis for axis, letter in enumerate(image.layout) if letter != "C")
        m, v, lo, hi = (each[image.columns].reshape(image.shape) for each in (mean, var, low, high))
        centre = m.mean(axes, keepdims=True)
        v[...], m[...] = (v + (m - centre) ** 2).mean(axes, keepdims=True), centre
        lo[...], hi[...] = lo.min(axes, keepdims=True), hi.max(axes, keepdims=True)
    return mean, np.maximum(np.sqrt(var), np.maximum(high - mean, mean - low) / LIMIT)


def return_mean_and_scale(spaces: Spaces, seen: Moments) -> MeanAndScale:
    """Return the mean and SimbaV2's divisor (Lee et al. 2025), which bounds the largest return."""
    largest = 0 if spaces.clipped else np.maximum(seen.high, -seen.low)
    return seen.mean, np.maximum(np.sqrt(seen.var), largest / LARGEST_RETURN)


class _RunningMoments:
    """Keeps the moments of all values so far, starting from the agent's, which `init.run` may set."""

    def __init__(
        self, scaling: Scaling, name: str, units: Callable[[Moments], MeanAndScale], n_rows: int
    ) -> None:
        self._buffers = [scaling.get_buffer(f"{name}_{part}") for part in ("mean", "scale", "count")]
        self._units = units
        self._total: Moments | None = None
        self._waiting: list[Any] = []  # blocks of values
        # They are merged at fixed counts, so that rounding does not depend on how the steps were split.
        self._room = self._merge_every = max(_STALE_STEPS, _MERGED_BLOCKS * n_rows)
        self._unpublished = 0

    @property
    def total(self) -> Moments:
        if self._total is None:
            mean, scale, count = (np.array(buffer.tolist()) for buffer in self._buffers)
            self._total = Moments(float(count), mean, scale**2, mean, mean)
        return self._total

    @property
    def stale(self) -> bool:
        count = self._unpublished
        return count >= _STALE_STEPS or (count > 0 and count >= self.total.size * _STALE_SHARE)

    def add(self, values: np.ndarray | list[float]) -> None:
        if len(values) > self._room:
            split = self._room
            self.add(values[:split])
            self.add(values[split:])
            return
        self._waiting.append(values)
        self._unpublished += len(values)
        self._room -= len(values)
        if not self._room:
            self._merge()

    def start_from(self, data: Moments) -> None:
        """Take a dataset's moments. Those that came with weights stay, but are widened to hold its values."""
        own, varied = self.total, self.total.var > 0
        mean, var = np.where(varied, own.mean, data.mean), np.where(varied, own.var, data.var)
        self._total = Moments(own.size or data.size, mean, var, data.low, data.high)
        self.publish()

    def publish(self) -> None:
        """Write the statistics into the agent."""
        self._merge()
        total, self._unpublished = self.total, 0
        if 0 < total.size < UNBOUNDED:
            for buffer, value in zip(self._buffers, (*self._units(total), total.size), strict=True):
                buffer.copy_(torch.from_numpy(np.asarray(value)))

    def state_dict(self) -> State:
        total = self._total and [np.asarray(each) for each in self._total]
        waiting = np.concatenate(self._waiting or [[]])
        return {"total": total, "waiting": waiting, "unpublished": self._unpublished}

    def load_state_dict(self, state: State) -> None:
        total = state["total"]
        self._total = Moments(float(total[0]), *map(np.array, total[1:])) if total else None
        self._waiting = [np.array(state["waiting"])] if len(state["waiting"]) else []
        self._room, self._unpublished = self._merge_every - len(state["waiting"]), state["unpublished"]

    def _merge(self) -> None:
        if self._waiting:
            self._total, self._waiting = self.total.merged(Moments.of(np.concatenate(self._waiting))), []
            self._room = self._merge_every


class Statistics:
    """Keeps running statistics of a member's steps, and copies them into its agent's `Scaling`."""

    def __init__(
        self, scaling: Scaling, spaces: Spaces, config: RunConfig, discount: Callable[[], float]
    ) -> None:
        self._scaling, self._spaces, self._config = scaling, spaces, config
        self._discount = discount
        self._so_far = np.zeros(config.env.n_rows)  # each episode's return
        self._obs = self._running_obs() if spaces.standardized and config.env.normalize_obs else None
        self._returns = None
        if spaces.scaled_rewards and config.env.normalize_reward:
            self._returns = _RunningMoments(
                scaling, "return", partial(return_mean_and_scale, spaces), config.env.n_rows
            )
        # A return beyond the bound is far too large for the agent's scale, so that is updated at once.
        self._bound, self._outgrown = 0.0, False

    def start_from(self, dataset: Dataset) -> None:
        if self._spaces.standardized and self._config.dataset.normalize_obs:
            (self._obs or self._running_obs()).start_from(dataset.obs_moments)
        if self._returns:
            # No step may follow to widen the scale, so it is that of the longest horizon that is planned.
            keys = self._config.schedules.keys() & {"agent.gamma", "agent.discount_factor"}
            gamma = max(
                [self._discount(), *(min(self._config.schedules[key].other_end, 1.0) for key in keys)]
            )
            self._returns.start_from(dataset.return_moments(gamma))

    def add(self, steps: Steps) -> None:
        if steps.valid is not None:
            self._so_far[steps.copies[0] + np.flatnonzero(~steps.valid)] = 0.0
            steps = steps.only_valid()
        if not len(copies := steps.copies):
            return
        if self._obs:
            self._obs.add(steps.obs)
        if not self._returns:
            return
        if len(copies) == 1:  # the same in plain numbers, which is several times quicker for one
            copy = copies[0]
            total = self._discount() * self._so_far.item(copy) + steps.reward.item()
            self._so_far[copy] = 0.0 if steps.terminated.item() or steps.truncated.item() else total
            self._returns.add([total])
            self._outgrown |= abs(total) > self._bound
            return
        rows = slice(copies.start, copies.stop) if isinstance(copies, range) else copies
        returns = self._discount() * self._so_far[rows] + steps.reward
        self._so_far[rows] = np.where(steps.ended, 0.0, returns)
        self._returns.add(returns)
        self._outgrown |= bool(np.abs(returns).max() > self._bound)

    def add_relabelled_rewards(self, rewards: np.ndarray) -> None:
        """Widen the scale of returns for rewards that no real step paid, if they outgrow it."""
        if self._returns and (largest := float(np.abs(rewards).max())) > self._bound:
            self._returns.add([largest])
            self.publish_returns()

    def end_episodes(self) -> None:
        self._so_far.fill(0.0)

    def publish_obs(self) -> None:
        if self._obs:
            self._obs.publish()

    def publish_returns(self) -> None:
        if self._returns:
            self._returns.publish()
            self._bound = 2 * float(max(self._returns.total.high, -self._returns.total.low))
            self._outgrown = False

    def publish_if_stale(self) -> None:
        """Publish those that have grown enough. Every step would cost a tenth of a small update."""
        if self._obs and self._obs.stale:
            self.publish_obs()
        if self._returns and (self._outgrown or self._returns.stale):
            self.publish_returns()

    def state_dict(self) -> State:
        parts = [running and running.state_dict() for running in (self._obs, self._returns)]
        return {"running": parts, "so_far": self._so_far.tolist(), "bound": [self._bound, self._outgrown]}

    def load_state_dict(self, state: State) -> None:
        self._so_far[...] = state["so_far"]
        self._bound, self._outgrown = state["bound"]
        for running, own in zip((self._obs, self._returns), state["running"], strict=True):
            if running and own:
                running.load_state_dict(own)

    def _running_obs(self) -> _RunningMoments:
        return _RunningMoments(
            self._scaling, "obs", partial(obs_mean_and_scale, self._spaces), self._config.env.n_rows
        )
