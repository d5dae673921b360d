"""The translation between an environment's spaces and the arrays that agents see."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple

from border_hydra.envs.spaces.actions import Combination, Options, Vector, actions_of
from border_hydra.envs.spaces.images import Image, WithImages, bounds, grid_layout, picture_layout
from border_hydra.envs.spaces.nested_actions import Mixed, nested_actions_of
from border_hydra.envs.spaces.observations import (
    MASK_KEY,
    Leaf,
    find_leaves,
    has_numbers,
    outline,
    without_text,
)
from border_hydra.envs.spaces.privileged import check_keys, is_privileged, part_of
from border_hydra.envs.spaces.space_json import space_from_json, space_to_json
from border_hydra.errors import InputError

MaskSource = Literal["observation", "method", "info"]

_SCALING = ("standardized", "scaled_bytes", "scaled_rewards", "clipped")
_CHOICES = (
    "combined",
    "image_leaves",
    "masks",
    "held",
    "columns",
    "action_columns",
    "privileged",
    "policy_key",
    "info",
    *_SCALING,
)


class Spaces:
    """Encodes an environment's observations and actions as the arrays that agents use.

    Observations become float32 vectors or uint8 (C, H, W) images, and actions become indices or float32
    vectors. All stay in the task's units. The spaces also record what the agent scales for its networks.
    """

    def __init__(
        self,
        observation: gym.Space,
        action: gym.Space,
        *,
        action_range: Any = None,
        combined: bool = False,
        image_leaves: Sequence[int] = (),
        masks: MaskSource | None = None,
        held: Sequence[int] = (),
        columns: Sequence[str] = (),
        action_columns: Sequence[str] = (),
        privileged: Sequence[str] = (),
        policy_key: str | None = None,
        info: Mapping[str, str] | None = None,
        standardized: bool = False,
        scaled_bytes: bool = False,
        scaled_rewards: bool = False,
        clipped: bool = False,
    ) -> None:
        self.combined = combined  # each combination of a many-part action's options is one discrete action
        self.image_leaves = tuple(image_leaves)  # the arrays within a flat vector that networks convolve
        self.standardized = standardized  # statistics scale the observations, and no bounds do
        self.scaled_bytes = scaled_bytes  # without statistics, bytes are divided by 255
        self.scaled_rewards = scaled_rewards
        self.clipped = clipped  # statistics scale as `env.clip_normalized` asks
        self.masks = masks  # where the environment says which actions are valid, if the run uses masks
        self.held = tuple(held)  # the places in a mask of the options that offline data has, if it lacks any
        self.columns = tuple(columns)  # the table's columns that an observation is made of, in their order
        self.action_columns = tuple(action_columns)  # and those of an action
        self.privileged = tuple(privileged)  # the keys of a Dict observation that only critics see
        self.policy_key = policy_key  # the policy is given this key's value alone; all others are privileged
        self.info = dict(info or {})  # the fields that steps take from their info, each with its key
        if has_numbers(observation):  # one of text alone is left whole, to be refused by name
            observation = without_text(observation)
        self.observation = observation
        self.action = action
        self.leaves = find_leaves(observation)
        if self.privileged:
            check_keys(observation, self.privileged)
        seen = [leaf for leaf in self.leaves if not is_privileged(leaf.path, self.privileged)]
        if policy_key is not None and any(leaf.path[:1] != (policy_key,) for leaf in seen):
            raise ValueError(f"With policy_key={policy_key!r}, every other key must be privileged.")
        self._layout = picture_layout(observation)
        self._plain = isinstance(observation, Box)
        self._flat = self._plain and len(self.leaves[0].shape) == 1
        self.pixels = self._layout is not None
        self.obs_dtype: type[np.generic] = np.uint8 if self.pixels else np.float32
        self.obs_shape: tuple[int, ...] = (self.leaves[-1].columns.stop,)
        if self.pixels:
            self.obs_shape = self._channels_first(np.empty((1, *self.leaves[0].shape), np.uint8)).shape[1:]

        encoding = nested_actions_of if isinstance(action, Dict | Tuple) else actions_of
        self.actions = actions = encoding(action, combined)
        self.discrete = actions.kind == "discrete"
        self.action_dim, self.action_low, self.action_high = actions.dim, actions.low, actions.high
        # The low and high ends of the actions that networks see as -1 and 1. None: they are not scaled.
        self.action_range = None if action_range is None else np.asarray(action_range, np.float64)
        # The centre and the scale by which networks see actions, unless they see them as they are.
        self.action_units: tuple[np.ndarray, np.ndarray] | None = None
        if self.action_range is not None:
            low, high = self.action_range
            centre, scale = (low + high) / 2, (high - low) / 2
            self.action_units = (centre, scale) if centre.any() or (scale != 1).any() else None

        self.images = [self._image(self.leaves[n]) for n in ((0,) if self.pixels else self.image_leaves)]
        if self.images:
            self.obs_shape = shape = WithImages(self.obs_shape)
            shape.images = self.images
        self.mask_columns = self._mask_columns()

    @property
    def frame_channels(self) -> int:
        """How many of an image's channels are new at each step, as far as its shape tells."""
        shape, layout = self.leaves[0].shape, self._layout or ""
        if layout == "HW" or (layout == "CHW" and shape[0] != 3):  # stacked grey frames, unless it is RGB
            return 1
        return shape[layout.index("C")]

    @cached_property
    def for_actor(self) -> "Spaces":
        """The spaces with only what the actor sees of the observation."""
        return self._with_only(privileged=False) if self.privileged else self

    @cached_property
    def critics_only(self) -> "Spaces":
        """The spaces with only the privileged keys of the observation, of which there must be some."""
        return self._with_only(privileged=True)

    @cached_property
    def keys_of_whole(self) -> list[Any]:
        """The keys that tell a whole observation from the bare one under `policy_key`, which lacks them."""
        if self.policy_key is None:
            return []
        paths = [leaf.path for leaf in self.leaves]
        inner = {path[1] for path in paths if path[0] == self.policy_key and len(path) > 1}
        return sorted({path[0] for path in paths} - inner, key=str)

    def obs_columns(self, privileged: bool) -> list[slice]:
        """Return the ranges of an encoded observation that are privileged, or those that the actor sees."""
        ranges: list[slice] = []
        for leaf in self.leaves:
            if is_privileged(leaf.path, self.privileged) == privileged:
                adjoins = ranges and ranges[-1].stop == leaf.columns.start
                ranges.append(slice(ranges.pop().start, leaf.columns.stop) if adjoins else leaf.columns)
        return ranges

    @cached_property
    def choices_and_amounts(self) -> tuple["Spaces", "Spaces"]:
        """The spaces with only a mixed action's choices, and those with only its amounts."""
        actions = self.actions
        assert isinstance(actions, Mixed)
        ends = None if self.action_range is None else self.action_range[:, actions.n_choices :]
        return (
            self.replace(action=actions.choice_space, action_range=None),
            self.replace(action=actions.amount_space, action_range=ends),
        )

    def encode_obs(self, obs: Any) -> np.ndarray:
        """Encode one observation, always as a fresh array, since an environment may reuse its own."""
        if self.pixels:
            image = self.leaves[0].shaped(obs, None)
            return np.array(self._channels_first(image[None])[0], np.uint8, order="C")
        if self._flat and type(obs) is np.ndarray and obs.shape == self.obs_shape and obs.dtype.kind == "f":
            return obs.astype(np.float32)
        if self._plain:
            return self.leaves[0].shaped(obs, None).astype(np.float32).reshape(self.obs_shape)
        return self._concatenate([leaf.follow(obs) for leaf in self.leaves], None)[0]

    def encode_each(self, observations: Sequence[Any]) -> np.ndarray:
        """Encode several observations as one fresh array."""
        try:
            if self._flat:
                encoded = np.array(observations, np.float32)
                if encoded.shape[1:] == self.obs_shape:
                    return encoded
            elif not self.pixels:
                parts = [np.array([leaf.follow(obs) for obs in observations]) for leaf in self.leaves]
                return self._concatenate(parts, len(observations))
        except (InputError, TypeError, ValueError):
            pass  # one at a time, an observation is reshaped if it can be, or gets a message of its own
        return np.array([self.encode_obs(obs) for obs in observations])

    def encode_obs_batch(self, obs: Any) -> np.ndarray:
        """Encode arrays with a leading axis. Those that need no conversion are not copied."""
        if self.pixels:
            return np.ascontiguousarray(self._channels_first(self.leaves[0].shaped(obs, len(obs))), np.uint8)
        if self._plain:
            values = self.leaves[0].shaped(obs, len(obs))
            return np.ascontiguousarray(values, np.float32).reshape(len(obs), *self.obs_shape)
        parts = [leaf.follow(obs) for leaf in self.leaves]
        return self._concatenate(parts, len(parts[0]))

    def encode_action_batch(self, actions: Any) -> np.ndarray:
        return self.actions.encode(actions)

    def decode_action(self, action: Any) -> Any:
        """Return the action as the environment takes it: shifted to its start, or clipped."""
        return self.actions.decode(action)

    def random_action(self, rng: np.random.Generator, mask: np.ndarray | None = None) -> np.ndarray:
        """Draw an encoded action, among the valid ones if a mask from `allowed` is given."""
        if mask is None or isinstance(self.actions, Vector):
            return self.actions.draw(rng)
        return self.actions.draw_valid(rng, mask)

    @property
    def options(self) -> Options:
        """A discrete action's parts as the environment has them, and its masks."""
        assert not isinstance(self.actions, Vector)
        if isinstance(self.actions, Mixed):
            return self.actions.choices
        return self.actions.parts if isinstance(self.actions, Combination) else self.actions

    def allowed(self, masks: np.ndarray) -> np.ndarray:
        """Convert the environment's masks to agents': `action_dim` flags that allow some action."""
        masks = self.options.fill_empty_parts(masks)
        if isinstance(self.actions, Combination):
            return np.ascontiguousarray(masks[..., self.actions.flags].all(axis=-1))
        if isinstance(self.actions, Mixed):
            return np.concatenate([masks, np.ones((*masks.shape[:-1], self.actions.amounts.dim), bool)], -1)
        return masks

    def within_data(self, masks: np.ndarray | None) -> np.ndarray | None:
        """Narrow the masks to the options that offline data has, wherever that leaves any."""
        if not self.held or isinstance(self.actions, Vector):
            return masks
        held, sizes = np.isin(np.arange(self.action_dim), self.held), self.actions.sizes
        if masks is None:
            return held
        some = np.logical_or.reduceat(masks & held, np.cumsum((0, *sizes[:-1])), axis=-1)
        return masks & (held | ~some.repeat(sizes, axis=-1))

    def masks_in(self, encoded: np.ndarray) -> np.ndarray:
        """Return the masks that a batch of encoded observations holds."""
        return encoded[:, self.mask_columns] > 0.5

    def byte_divisors(self) -> np.ndarray:
        """Return 255 for each column of bytes that no convolution takes, and 1 for the others."""
        divisors = np.ones(self.leaves[-1].columns.stop)
        for number, leaf in enumerate(() if self.pixels else self.leaves):
            if isinstance(space := leaf.space, Box) and space.dtype == np.uint8 and space.high.max() == 255:
                divisors[leaf.columns] = 1 if number in self.image_leaves else 255
        return divisors

    def replace(self, **changes: Any) -> "Spaces":
        """Return a copy with other values for some of the constructor's arguments."""
        names = ("observation", "action", "action_range", *_CHOICES)
        return Spaces(**{name: getattr(self, name) for name in names} | changes)

    def with_features(self, width: int) -> "Spaces":
        """Return a copy whose observation is this many features, for the networks behind an encoder."""
        return self.replace(observation=Box(-np.inf, np.inf, (width,)), image_leaves=(), policy_key=None)

    def unscaled(self) -> "Spaces":
        return self.replace(action_range=None, **dict.fromkeys(_SCALING, False))

    def to_json(self) -> dict[str, Any]:
        return (
            {"observation": space_to_json(self.observation), "action": space_to_json(self.action)}
            | {"action_range": None if self.action_range is None else self.action_range.tolist()}
            | {name: choice for name in _CHOICES if (choice := getattr(self, name))}
        )

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Spaces":
        try:
            observation, action = space_from_json(data["observation"]), space_from_json(data["action"])
            return cls(observation, action, **{n: data[n] for n in ("action_range", *_CHOICES) if n in data})
        except (AssertionError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"The recorded spaces (spaces.json) are damaged: {error!r}.") from error

    def mismatch(self, other: "Spaces") -> str | None:
        """Say how the two differ, if one policy cannot serve both. Bounds and scaling may differ."""
        for what, ours, theirs in (
            ("observations", self.observation, other.observation),
            ("actions", self.action, other.action),
        ):
            if outline(ours) != outline(theirs):
                return f"{what} are {outline(ours)} in one and {outline(theirs)} in the other"
        if self.pixels != other.pixels:
            return "observations are uint8 images in one and not in the other"
        return None

    def __repr__(self) -> str:
        return f"Spaces({outline(self.observation)}, {outline(self.action)})"

    def _with_only(self, privileged: bool) -> "Spaces":
        keys = self.privileged
        kept = [n for n, leaf in enumerate(self.leaves) if is_privileged(leaf.path, keys) == privileged]
        return self.replace(
            observation=part_of(self.observation, keys, privileged),
            image_leaves=[kept.index(number) for number in self.image_leaves if number in kept],
            columns=[name for name in self.columns if (name in keys) == privileged],
            privileged=(),
            policy_key=None if privileged else self.policy_key,
        )

    def _image(self, leaf: Leaf) -> Image:
        low, high = bounds(leaf)
        if self.pixels:
            low, high = (self._channels_first(bound[None])[0] for bound in (low, high))
            layout = grid_layout(low.shape) if self._layout == "CHW" else "CHW"
            return Image(None, low.shape, layout, low, high, of_bytes=True)
        if self.standardized:
            low, high = np.zeros(leaf.shape), np.ones(leaf.shape)
        of_bytes = leaf.space.dtype in (np.uint8, np.bool_) or not isinstance(leaf.space, Box)
        return Image(leaf.columns, leaf.shape, grid_layout(leaf.shape), low, high, of_bytes)

    def _mask_columns(self) -> slice | None:
        """Return the columns of the observation's `action_mask`, if it has a flag for each option."""
        path = (MASK_KEY,) if self.policy_key is None else (self.policy_key, MASK_KEY)
        own = [leaf for leaf in self.leaves if leaf.path[: len(path)] == path]
        if not own or isinstance(self.actions, Vector) or any(leaf.categories for leaf in own):
            return None
        start, stop = own[0].columns.start, own[-1].columns.stop
        return slice(start, stop) if stop - start == sum(self.options.sizes) else None

    def _channels_first(self, images: np.ndarray) -> np.ndarray:
        if self._layout == "HW":
            return images[:, None]
        if self._layout == "CHW":
            return images
        if self._layout in ("HWC", "SHWC"):
            images = np.moveaxis(images, -1, -3)
        return images.reshape(len(images), math.prod(images.shape[1:-2]), *images.shape[-2:])

    def _concatenate(self, parts: Sequence[Any], batch: int | None) -> np.ndarray:
        """Join each leaf's values, with categories one-hot. `batch` is None for a single observation."""
        rows = 1 if batch is None else batch
        encoded = np.zeros((rows, *self.obs_shape), np.float32)
        for leaf, part in zip(self.leaves, parts, strict=True):
            values = leaf.shaped(part, batch).reshape(rows, math.prod(leaf.shape))
            if leaf.categories is None:
                encoded[:, leaf.columns] = values
                continue
            start, count = leaf.categories
            with np.errstate(invalid="ignore"):
                index = values.astype(np.int64) - start
            outside = (index < 0) | (index >= count) | (index + start != values)
            if outside.any():
                raise InputError(f"The observation {values[outside][0]} is outside {self.observation}.")
            encoded[np.arange(rows)[:, None], leaf.columns.start + count.cumsum() - count + index] = 1.0
        return encoded
