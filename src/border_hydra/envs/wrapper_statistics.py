"""The running statistics of Gymnasium's `NormalizeObservation`, where a config has that wrapper.

The agent's own scaling takes the wrapper's place where it can. Where it cannot, the statistics are saved
beside the weights, since a policy needs both.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import safetensors.numpy
from gymnasium.wrappers import FlattenObservation, NormalizeObservation
from safetensors import SafetensorError

from border_hydra.envs.wrapper_state import layers
from border_hydra.errors import InputError

FILE = "normalize_observation.pt"
Statistics = dict[str, np.ndarray]  # N.mean, N.var and N.count for the Nth such wrapper from the outside

# The wrappers that may follow it and leave its output as it is.
_AFTER = re.compile(r"gymnasium\..*(Reward|Action|TimeLimit|RecordEpisodeStatistics)")


class Normalizer(NamedTuple):
    """Does the arithmetic of a frozen `NormalizeObservation` on a batch of flat arrays or tensors."""

    mean: Any
    divisor: Any

    def __call__(self, obs: Any) -> Any:
        return (obs - self.mean) / self.divisor


def outermost(wrappers: Sequence[dict[str, Any]], statistics: Statistics) -> Normalizer | None:
    """Return a `Normalizer` for a policy to apply, if the last observation wrapper normalises."""
    last = next((entry for entry in reversed(wrappers) if not _AFTER.fullmatch(entry["_target_"])), None)
    if not (last and last["_target_"].endswith("NormalizeObservation") and "0.mean" in statistics):
        return None
    mean, var = (statistics[f"0.{name}"].astype(np.float32).ravel() for name in ("mean", "var"))
    return Normalizer(mean, np.sqrt(var + last.get("epsilon", 1e-8)))


def as_identity(statistics: Statistics) -> Statistics:
    """Return the statistics with the outermost wrapper's set so that it changes nothing."""
    return statistics | {
        "0.mean": np.zeros_like(statistics["0.mean"]),
        "0.var": np.ones_like(statistics["0.var"]),
    }


def bypass(env: gym.Env) -> None:
    """Turn `NormalizeObservation` off, unless it has been fitted or another wrapper builds on it."""
    for layer in layers(env):
        if isinstance(layer, NormalizeObservation) and layer.update_running_mean and layer.obs_rms.count < 1:
            own, layer.update_running_mean = layer.obs_rms, False
            own.mean, own.var, own.count = np.zeros_like(own.mean), np.ones_like(own.var), 0
        elif isinstance(layer, gym.ObservationWrapper) and not isinstance(layer, FlattenObservation):
            return


def read(env: gym.Env) -> Statistics:
    return {
        f"{number}.{name}": np.array(getattr(layer.obs_rms, name), np.float64)
        for number, layer in enumerate(_normalizing(env))
        for name in ("mean", "var", "count")
        if layer.obs_rms.count
    }


def install(env: gym.Env, statistics: Statistics, frozen: bool) -> None:
    for number, layer in enumerate(_normalizing(env)):
        if f"{number}.mean" in statistics:
            own = layer.obs_rms
            own.mean, own.var = (statistics[f"{number}.{n}"].astype(own.mean.dtype) for n in ("mean", "var"))
            own.count, layer.update_running_mean = float(statistics[f"{number}.count"]), not frozen


def pooled(copies: Sequence[Statistics]) -> Statistics:
    """Merge the statistics of an environment's copies. The count stays that of one copy."""
    result: Statistics = {}
    for number in {name.partition(".")[0] for name in copies[0]}:
        means, variances, counts = (
            np.array([c[f"{number}.{n}"] for c in copies]) for n in ("mean", "var", "count")
        )
        mean = np.average(means, 0, counts)
        var = np.average(variances + (means - mean) ** 2, 0, counts)
        result |= {f"{number}.mean": mean, f"{number}.var": var, f"{number}.count": counts.mean()}
    return {name: np.asarray(values) for name, values in result.items()}


def save(statistics: Statistics, weights: Path) -> None:
    if statistics:
        (weights / FILE).write_bytes(safetensors.numpy.save(statistics))


def load(weights: Path) -> Statistics:
    try:
        return safetensors.numpy.load((weights / FILE).read_bytes()) if (weights / FILE).exists() else {}
    except SafetensorError as error:
        raise InputError(
            f"{weights / FILE} is not a whole safetensors file ({error}). Copy it again."
        ) from error


def _normalizing(env: gym.Env) -> list[NormalizeObservation]:
    return [layer for layer in layers(env) if isinstance(layer, NormalizeObservation)]
