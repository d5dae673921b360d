"""Gymnasium spaces as strict JSON, so that a run folder records them without pickling."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from border_hydra.envs.spaces.labels import Labels


def space_to_json(space: gym.Space) -> dict[str, Any]:
    if isinstance(space, Box):
        return {
            "type": "Box",
            "shape": list(space.shape),
            "dtype": str(space.dtype),
            "low": _bounds_to_json(space.low),
            "high": _bounds_to_json(space.high),
        }
    if isinstance(space, Labels):
        return {"type": "Labels", "labels": list(space.labels)}
    if isinstance(space, Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, Dict):
        return {"type": "Dict", "spaces": [[key, space_to_json(part)] for key, part in space.spaces.items()]}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(part) for part in space.spaces]}
    raise TypeError(f"{space} has no JSON form")


def space_from_json(data: dict[str, Any]) -> gym.Space:
    match data["type"]:
        case "Box":
            shape, dtype = tuple(data["shape"]), np.dtype(data["dtype"])
            low, high = (_bounds_from_json(data[side], shape, dtype) for side in ("low", "high"))
            return Box(low, high, shape, dtype.type)
        case "Labels":
            return Labels(data["labels"])
        case "Discrete":
            return Discrete(data["n"], start=data["start"])
        case "MultiDiscrete":
            return MultiDiscrete(data["nvec"], start=data["start"])
        case "MultiBinary":
            return MultiBinary(data["n"])
        case "Dict":
            return Dict([(key, space_from_json(part)) for key, part in data["spaces"]])
        case "Tuple":
            return Tuple([space_from_json(part) for part in data["spaces"]])
    raise ValueError(f"unknown space type {data['type']!r}")


def _bounds_to_json(bounds: np.ndarray) -> list[Any]:
    """Return the bounds as a flat list, of one value if all are equal. Infinity is written as text."""
    flat = bounds.reshape(-1)
    if flat.size and (flat == flat[0]).all():
        flat = flat[:1]
    return [value if np.isfinite(value) else str(value) for value in flat.tolist()]


def _bounds_from_json(values: list[Any], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    flat = np.array([float(value) if isinstance(value, str) else value for value in values], dtype)
    return np.full(shape, flat[0], dtype) if flat.size == 1 else flat.reshape(shape)
