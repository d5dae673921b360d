"""Tracing a policy as one graph, from the environment's observation to its action."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from torch import Tensor, nn

from border_hydra.agents.core import acting
from border_hydra.agents.core.base import Noise
from border_hydra.agents.core.policy import Policy
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.actions import Choices, Combination
from border_hydra.envs.spaces.nested_actions import Mixed, Nested, Part
from border_hydra.envs.spaces.observations import MASK_KEY
from border_hydra.envs.wrapper_statistics import Normalizer
from border_hydra.errors import InputError

NO_ACTION = torch.iinfo(torch.int64).min
EXAMPLE_ROWS = 3  # tracing would take a batch size of 1 for a constant


class Input(NamedTuple):
    """One input of the graph: the observation, an entry of a dictionary or tuple, or the mask."""

    path: tuple[Any, ...]
    space: gym.Space
    dtype: str

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.space.shape or ()))

    @property
    def categories(self) -> tuple[list[int], list[int]] | None:
        """Return the starts and the stops of a discrete input's ranges, or None for another input."""
        if not isinstance(space := self.space, Discrete | MultiDiscrete):
            return None
        start = np.ravel(space.start)
        stop = start + np.ravel(space.n if isinstance(space, Discrete) else space.nvec)
        return start.tolist(), stop.tolist()


class TracedPolicy(NamedTuple):
    """A traced policy, with an example on which to check its exports."""

    program: torch.export.ExportedProgram
    inputs: list[Input]
    outputs: list[str]  # the names of the action's arrays: the graph's first outputs
    state: list[str]  # the names of the memory's arrays: the graph's next inputs, and its last outputs
    noise: dict[str, Noise]  # what a policy that samples draws: the graph's last inputs
    example: list[np.ndarray]  # a few observations, one array per input, then a blank state, and any noise
    expected: list[np.ndarray]  # the untraced policy's actions for them, one array per output

    def check(self, actions: Sequence[np.ndarray], what: str) -> None:
        """Refuse an export that acts differently on the example, as one of an impure `act` would."""
        # Loose: this looks for a wrong graph, and samples of a wide space magnify rounding.
        pairs = zip(actions, self.expected, strict=True)
        if any(found.shape != own.shape or not np.allclose(found, own, 1e-3, 1e-3) for found, own in pairs):
            raise InputError(
                f"The {what} export does not act as the agent does, so it was not written. "
                "The weights must be finite, and `act` must depend on them and the observation alone."
            )


def trace_policy(deployed: Policy, deterministic: bool, marks_invalid: bool = False) -> TracedPolicy:
    """Trace the policy. With `marks_invalid`, an invalid input gives NaN, or `NO_ACTION` for integers."""
    agent, inputs = deployed.agent, list(_inputs(deployed.spaces))
    noise = {} if deterministic else agent.explore_noise()
    if any(each.per != "sample" for each in noise.values()):
        raise InputError(f"{type(agent).__name__}.explore shares noise among a batch. Add --deterministic.")
    policy = _WholePolicy(deployed, inputs, None if deterministic else list(noise), marks_invalid).eval()
    state = agent.data_spec().state
    outputs = [".".join(map(str, ("action", *part.path))) for part in action_parts(deployed.spaces)]
    example = [*map(_samples, inputs), *(field.zeros(EXAMPLE_ROWS) for field in state.values())]
    example += [each.draw(np.random.default_rng(0), EXAMPLE_ROWS) for each in noise.values()]
    tensors = [torch.from_numpy(array) for array in example]
    batch = torch.export.Dim.DYNAMIC
    with torch.no_grad(), quietly():
        expected = [part.numpy() for part in policy(tensors)[: len(outputs)]]
        try:
            program = torch.export.export(policy, (tensors,), dynamic_shapes=([{0: batch}] * len(tensors),))
        except Exception as error:  # the user's code runs here, so anything can be raised
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{type(agent).__name__}.act cannot be traced: {reason}\n"
                "It and its networks must work at any batch size, and must not branch on a tensor's value "
                "or call .item() or .numpy()."
            ) from error
    return TracedPolicy(program, inputs, outputs, list(state), noise, example, expected)


def column_names(spaces: Spaces) -> dict[str, list[str]]:
    """Return the names of the table's columns that the policy takes and gives, in their order."""
    names = {"columns": spaces.for_actor.columns, "action_columns": spaces.action_columns}
    return {key: list(own) for key, own in names.items() if own}


def action_parts(spaces: Spaces) -> list[Part]:
    """Return the arrays of an action: those of a `Dict` or `Tuple`, or else the action itself."""
    actions = spaces.actions.parts if isinstance(spaces.actions, Combination) else spaces.actions
    return actions.parts if isinstance(actions, Nested) else [Part((), spaces.action, actions, slice(None))]


@contextmanager
def quietly() -> Iterator[None]:
    """Silence Torch's exporters, which print half-traced graphs and warn of packages that are not needed."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)


def _inputs(spaces: Spaces) -> Iterator[Input]:
    for leaf in spaces.for_actor.leaves:
        dtype = "int64" if leaf.categories else "uint8" if spaces.pixels else "float32"
        yield Input(("obs", *leaf.path[spaces.policy_key is not None :]), leaf.space, dtype)
    if spaces.masks not in (None, "observation"):
        yield Input(("mask",), MultiBinary(sum(spaces.options.sizes)), "bool")


def _samples(part: Input) -> np.ndarray:
    shape = (EXAMPLE_ROWS, *part.shape)
    if part.dtype == "float32":  # not the space's own samples: its bounds may be as wide as float32
        return np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    if part.name == "mask":  # every second flag, so that each row allows something
        return np.add.outer(np.arange(EXAMPLE_ROWS), np.arange(part.shape[0])) % min(2, part.shape[0]) == 0
    space = copy.deepcopy(part.space)
    space.seed(0)
    return np.array([space.sample() for _ in range(EXAMPLE_ROWS)], part.dtype).reshape(shape)


class _WholePolicy(nn.Module):
    """Does `Spaces.encode_obs_batch`, `Agent.act` and `Spaces.decode_action` in torch, to be traced."""

    def __init__(
        self, policy: Policy, inputs: list[Input], noise: list[str] | None, marks_invalid: bool
    ) -> None:
        """With the names of its `noise`, it does `Agent.explore` in the place of `act`."""
        super().__init__()
        self.noise, self.env_steps = noise, float(policy.env_steps)
        self.agent = agent = policy.agent
        self.spaces = spaces = policy.spaces
        self.normalizer, self.marks_invalid = policy.normalizer, marks_invalid
        self.inputs = inputs[: len(spaces.for_actor.leaves)]
        self.state_from = len(inputs)
        self.spec = agent.data_spec()

    def forward(self, arrays: list[Tensor]) -> list[Tensor]:
        count, names = len(self.inputs), self.spec.state
        obs = self._image(arrays[0]) if self.spaces.pixels else self._vector(arrays[:count])
        state = dict(zip(names, arrays[self.state_from :], strict=False))
        if self.normalizer:
            obs = Normalizer(*(torch.tensor(each.tolist()) for each in self.normalizer))(obs)
        if self.noise is None:
            acted = acting.act(self.agent, self.spec, obs, state, self._mask(arrays))
        else:
            noise = dict(zip(self.noise, arrays[self.state_from + len(names) :], strict=True))
            steps = torch.tensor(self.env_steps)
            acted = acting.explore(self.agent, self.spec, obs, noise, steps, state, self._mask(arrays))
        parts = self._decode(acted.action)
        if self.marks_invalid:
            invalid = self._invalid(arrays)
            parts = [_marked(part, invalid) for part in parts]
        return [*parts, *(acted.state[name] for name in names)]

    def _invalid(self, arrays: list[Tensor]) -> Tensor:
        """Flag each row that has a NaN, an infinity, an unknown category or an empty mask."""
        flags = [torch.zeros(arrays[0].shape[0], 1, dtype=torch.bool)]
        for part, array in zip(self.inputs, arrays, strict=False):
            flat = array.reshape(-1, int(np.prod(part.shape)))
            if part.categories:
                start, stop = map(torch.tensor, part.categories)
                flags.append((flat < start) | (flat >= stop))
            elif flat.is_floating_point():
                flags.append(~flat.isfinite())
        if self.state_from > len(self.inputs):
            flags.append(arrays[len(self.inputs)].float().amax(dim=1, keepdim=True) < 0.5)
        return torch.cat(flags, 1).float().amax(dim=1) > 0.5

    def _mask(self, arrays: list[Tensor]) -> Tensor | None:
        """Compute the action mask in torch, as `Spaces.allowed` does in NumPy."""
        spaces, actions = self.spaces, self.spaces.actions
        if not spaces.masks:
            return None
        if spaces.masks == "observation":
            own = (
                array for part, array in zip(self.inputs, arrays, strict=False) if part.path[1] == MASK_KEY
            )
            flags = (torch.cat([array.unsqueeze(-1).flatten(1) for array in own], 1) > 0.5).float()
        else:
            flags = arrays[len(self.inputs)].float()
        parts = flags.split(list(spaces.options.sizes), dim=1)
        flags = torch.cat([part + 1 - part.amax(dim=1, keepdim=True) for part in parts], 1)
        if isinstance(actions, Combination):
            places = torch.tensor(actions.flags.ravel().tolist())
            flags = flags.index_select(1, places).unflatten(1, actions.flags.shape).amin(dim=2)
        if isinstance(actions, Mixed):
            flags = torch.cat([flags, torch.ones(actions.amounts.dim).expand(flags.shape[0], -1)], 1)
        return flags > 0.5

    def _image(self, images: Tensor) -> Tensor:
        if self.inputs[0].shape[-2:] != self.spaces.obs_shape[-2:]:  # channels come last
            *leading, height, width, channels = range(images.dim())
            images = images.permute(*leading, channels, height, width)
        return images.reshape(-1, *self.spaces.obs_shape)

    def _vector(self, arrays: list[Tensor]) -> Tensor:
        columns = []
        for part, array in zip(self.inputs, arrays, strict=True):
            flat = array.reshape(-1, int(np.prod(part.shape)))
            if not part.categories:
                columns.append(flat)
                continue
            for i, (start, stop) in enumerate(zip(*part.categories, strict=True)):
                columns.append((flat[:, i : i + 1] == torch.arange(start, stop)).float())
        seen = torch.cat(columns, 1) if len(columns) > 1 else columns[0]
        return self._widened(seen) if self.spaces.privileged else seen

    def _widened(self, seen: Tensor) -> Tensor:
        """Return the actor's columns within whole observations, whose privileged columns are 0."""
        own = self.spaces.obs_columns(privileged=False)
        parts = seen.split([each.stop - each.start for each in own], dim=1)
        by_start = {each.start: part for each, part in zip(own, parts, strict=True)}
        for each in self.spaces.obs_columns(privileged=True):
            by_start[each.start] = torch.zeros(each.stop - each.start).expand(seen.shape[0], -1)
        return torch.cat([by_start[start] for start in sorted(by_start)], 1)

    def _decode(self, action: Tensor) -> list[Tensor]:
        if isinstance(actions := self.spaces.actions, Combination):
            action = torch.tensor(actions.options.tolist()).index_select(0, action)
        parts = action_parts(self.spaces)
        return [_decoded(part, action[:, part.columns] if part.path else action) for part in parts]


def _decoded(part: Part, action: Tensor) -> Tensor:
    """Return one array of the action as the environment takes it."""
    space = part.space
    if isinstance(part.actions, Choices):
        return (action.long() + torch.tensor(part.actions.start)).reshape(-1, *space.shape or ())
    if not isinstance(space, Box):
        assert isinstance(space, Discrete)
        return action.long().reshape(-1) + int(space.start)
    action = action.reshape(-1, *space.shape)
    if space.low.dtype.kind != "f":
        action = action.round().long()
    elif space.dtype == np.float64:  # a bound rounded to float32 can lie outside the space
        action = action.double()
    low, high = (torch.tensor(bound.tolist(), dtype=action.dtype) for bound in (space.low, space.high))
    return torch.minimum(torch.maximum(action, low), high)


def _marked(action: Tensor, invalid: Tensor) -> Tensor:
    """Return the actions with NaN, or `NO_ACTION` for integers, in each `invalid` row."""
    rows = invalid.reshape(-1, *[1] * (action.ndim - 1))
    return action.masked_fill(rows, torch.nan if action.is_floating_point() else NO_ACTION)
