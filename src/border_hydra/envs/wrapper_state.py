"""Saving and restoring what wrappers carry from one episode to the next, such as running statistics.

Attributes are copied out and written back into the objects of a freshly built environment, so nothing is
pickled and no class is looked up by name.
"""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium import wrappers

from border_hydra.envs.copies.exclusive import KeptOpen, SharedInstance
from border_hydra.envs.plain_data import NotData, decode, encode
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
            if saves_itself(layer) or (isinstance(layer, gym.Wrapper) and type(layer) not in CLEARED_BY_RESET)
        ]

    def capture(self) -> list[Any]:
        try:
            return [
                encode(layer.state_dict(), 0) if saves_itself(layer) else _encode_attributes(layer, 0)
                for layer in self._layers
            ]
        except NotData as error:
            raise TypeError(f"An environment's state_dict() must hold plain data, not {error}.") from None

    def restore(self, states: list[Any]) -> None:
        # Other layers than were saved show up when the episode's replay is checked.
        for layer, state in zip(self._layers, states, strict=False):
            if saves_itself(layer):
                layer.load_state_dict(decode(state, None))
            else:
                _restore_attributes(state, layer)


def saves_itself(layer: Any) -> bool:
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
            attributes.append([name, (_encode_attributes if nested else encode)(value, depth + 1)])
        except NotData:
            continue
    return {"kind": "object", "value": attributes}


def _restore_attributes(state: dict[str, Any], owner: Any) -> None:
    if not (isinstance(owner, gym.Wrapper) or _is_plain_object(owner)):
        return
    attributes = vars(owner)
    for name, item in state["value"]:
        if name in PLUMBING:
            continue
        if isinstance(item, dict) and item["kind"] == "object":
            _restore_attributes(item, attributes.get(name))
        else:
            attributes[name] = decode(item, attributes.get(name))
