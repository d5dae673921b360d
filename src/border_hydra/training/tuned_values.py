"""Gives a member that is training the values of some config keys, as if it had been built with them."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch

from border_hydra.agents.core.base import Agent, Tensors
from border_hydra.agents.core.build import build_agent
from border_hydra.agents.core.scalars import unsaved_buffers
from border_hydra.config.compose.raw import Raw
from border_hydra.config.patches import merged
from border_hydra.config.population import Tuned, Values
from border_hydra.config.resolve import resolve
from border_hydra.errors import InputError
from border_hydra.optimizer import build_optimizer
from border_hydra.training.member import Member


def built_with(member: Member, raw: Raw, values: Values) -> Agent:
    """Build the member's agent anew from its config, `raw`, with these values by dotted key."""
    for key, value in values.items():
        patch: Any = value
        for name in reversed(key.split(".")):
            patch = {name: patch}
        raw = merged(raw, patch)
    config = replace(member.config, agent=resolve(raw, training=False, env=member.config.env).agent)
    return build_agent(config, member.agent.spaces, 0)


class _Built(NamedTuple):
    """Where a config's numbers end up in an agent and its optimizers."""

    weights: Tensors
    scalars: Tensors  # the buffers that `state_dict` leaves out
    settings: dict[tuple[int, str], Any]  # by the optimizer's number, and the name in its parameter group
    returns: dict[str, float]  # the discounts of the returns that are computed once, from the dataset


class TunedValues:
    """Finds the scalars and optimizer settings that some keys decide, by building agents with other values.

    That needs no table of keys, so it serves a user's own agent and every way in which a key is inherited.
    """

    def __init__(self, member: Member, raw: Raw, space: tuple[Tuned, ...]) -> None:
        """`raw` is the member's config. A key that a run cannot change once it has begun is refused."""
        self._member, self._raw = member, raw
        self._scalars: set[str] = set()
        self._settings: set[tuple[int, str]] = set()
        for tuned in space:
            low, high = (self._build({tuned.key: tuned.values[end]}) for end in (0, -1))
            scalars = _differing(low.scalars, high.scalars)
            settings = {place for place, value in low.settings.items() if value != high.settings[place]}
            why = None
            if _differing(low.weights, high.weights):
                why = "it sets the first value of a weight"
            elif low.returns != high.returns:
                why = "the dataset's returns are computed with it once"
            elif settings and type(member.agent).configure_optimizers is not Agent.configure_optimizers:
                why = f"{type(member.agent).__name__}.configure_optimizers builds its own optimizers"
            elif not scalars and not settings:
                why = "it is neither a setting of an optimizer nor a scalar that the agent registers"
            if why and len(tuned.values) > 1:
                raise InputError(
                    f"{tuned.key} cannot change during a run, since {why}. Give it one value, or search it "
                    "with hydra/sweeper=optuna."
                )
            self._scalars |= scalars
            self._settings |= settings

    def set(self, member: Member, values: Values) -> None:
        """Set the values. A rate that has a schedule stays at its place on that schedule."""
        built = self._build(values)
        for name in self._scalars:
            member.agent.get_buffer(name).copy_(built.scalars[name])
        groups = [optimizer.param_groups[0] for optimizer in member.optimizers.optimizers]
        for number, name in self._settings:
            groups[number][name] = built.settings[number, name]
        for number, name in self._settings:
            if name == "base_lr":
                groups[number]["lr"] = groups[number]["base_lr"] * groups[number]["lr_scale"]

    def _build(self, values: Values) -> _Built:
        agent = built_with(self._member, self._raw, values)
        groups = (group for phase in agent.phases() for group in phase.groups)
        settings = {
            (number, name): value
            for number, group in enumerate(groups)
            for name, value in build_optimizer(group.optimizer, group.parameters).param_groups[0].items()
            if name != "params"
        }
        return _Built(agent.state_dict(), unsaved_buffers(agent), settings, agent.data_spec().returns)


def _differing(one: Tensors, other: Tensors) -> set[str]:
    return {name for name in one if not torch.equal(one[name], other[name])}
