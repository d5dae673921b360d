"""Saving and restoring what wrappers carry from one episode to the next, such as running statistics.

Attributes are copied out and written back into the objects of a freshly built environment, so nothing is
pickled and no class is looked up by name.
"""

import copy
from collections import deque
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from border_hydra.config.secrets import redact
from border_hydra.envs.copies.exclusive import KeptOpen, SharedInstance
from border_hydra.envs.wrappers import (
    FlagLostLives,
    ForgetLastAction,
    FreshWorld,
    KeepLastStep,
    KeepScore,
    RepeatAction,
)

CLEARED_BY_RESET = {
    wrappers.AtariPreprocessing,
    wrappers.ClipReward,
    wrappers.FrameStackObservation,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.TimeLimit,
    FlagLostLives,
    ForgetLastAction,
    FreshWorld,
    KeepScore,
    KeptOpen,
    SharedInstance,
    RepeatAction,
    KeepLastStep,
}
PLUMBING = {"env", "_action_space", "_observation_space", "_metadata", "_cached_spec", "_saved_kwargs"}
SEQUENCES = {"list": list, "tuple": tuple, "set": set}
DEEPEST = 6


class _NotData(Exception):
    """Raised for a value that is not saved, such as a function or a simulator, which a rebuild provides."""


def layers(env: gym.Env) -> Iterator[gym.Env]:
    """Yield each wrapper from the outermost inwards, and then the environment itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


class WrapperState:
    """Captures and restores the attributes of an environment's wrappers.

    A wrapper or an environment that has its own `state_dict` and `load_state_dict` is asked instead.
    """

    def __init__(self, env: gym.Env) -> None:
        self._layers: list[Any] = [
            layer
            for layer in layers(env)
            if _saves_itself(layer)
            or (isinstance(layer, gym.Wrapper) and type(layer) not in CLEARED_BY_RESET)
        ]

    def capture(self) -> list[Any]:
        try:
            return [
                _encode(layer.state_dict(), 0) if _saves_itself(layer) else _encode_attributes(layer, 0)
                for layer in self._layers
            ]
        except _NotData as error:
            raise TypeError(f"An environment's state_dict() must hold plain data, not {error}.") from None

    def restore(self, states: list[Any]) -> None:
        # Other layers than were saved show up when the episode's replay is checked.
        for layer, state in zip(self._layers, states, strict=False):
            if _saves_itself(layer):
                layer.load_state_dict(_decode(state, None))
            else:
                _decode(state, layer)


def _saves_itself(layer: gym.Env) -> bool:
    return hasattr(layer, "state_dict") and hasattr(layer, "load_state_dict")


def _is_plain_object(value: Any) -> bool:
    opaque = callable(value) or isinstance(value, gym.Env | gym.Space | ModuleType)
    return hasattr(value, "__dict__") and not opaque


def _encode_attributes(owner: Any, depth: int) -> dict[str, Any]:
    attributes = []
    for name, value in vars(owner).items():
        if name in PLUMBING:
            continue
        try:
            nested = depth < 2 and _is_plain_object(value) and not isinstance(value, dict | list)
            attributes.append([name, (_encode_attributes if nested else _encode)(value, depth + 1)])
        except _NotData:
            continue
    return {"kind": "object", "value": attributes}


def _encode(value: Any, depth: int) -> Any:
    if depth > DEEPEST:
        raise _NotData("such deep nesting")
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return {"kind": kind, "value": np.array(value).reshape(-1), "shape": list(value.shape)}
    if type(value) is str and redact(value) != value:
        raise _NotData("a secret")
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return {"kind": "float", "value": value.hex()}  # JSON has no infinity
    if isinstance(value, np.random.Generator):
        return {"kind": "generator", "value": _encode(dict(value.bit_generator.state), 0)}
    if isinstance(value, dict):
        return {"kind": "dict", "value": [[_encode(part, depth + 1) for part in i] for i in value.items()]}
    if type(value) in (list, tuple, set, deque):
        items = [_encode(item, depth + 1) for item in value]
        return {"kind": type(value).__name__, "value": items, "maxlen": getattr(value, "maxlen", None)}
    raise _NotData(type(value).__name__)


def _decode(state: Any, current: Any) -> Any:
    """Invert `_encode`. `current` is the attribute's value; objects and generators change in place."""
    if not isinstance(state, dict):
        return state
    kind, value = state["kind"], state["value"]
    match kind:
        case "array":
            return np.array(value).reshape(state["shape"])
        case "scalar":
            return np.array(value)[0]
        case "float":
            return float.fromhex(value)
        case "generator":
            generator = current if isinstance(current, np.random.Generator) else np.random.default_rng(0)
            generator.bit_generator.state = _decode(value, None)
            return generator
        case "dict":
            items = copy.copy(current) if isinstance(current, dict) else {}  # a defaultdict stays one
            items.clear()
            items.update({_decode(key, None): _decode(item, None) for key, item in value})
            return items
        case "deque":
            return deque((_decode(item, None) for item in value), state["maxlen"])
        case "object":
            if isinstance(current, gym.Wrapper) or _is_plain_object(current):
                attributes = vars(current)
                for name, item in value:
                    if name not in PLUMBING:
                        attributes[name] = _decode(item, attributes.get(name))
            return current
    return SEQUENCES[kind](_decode(item, None) for item in value)
