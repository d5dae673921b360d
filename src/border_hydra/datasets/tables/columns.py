"""Checking a dataset's column against a space and encoding it. Errors name the file, column and row."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from border_hydra.datasets.tables.table import RowLocator
from border_hydra.datasets.tables.text import NO_VALUE, Text
from border_hydra.datasets.transitions import row_slices
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.labels import Labels
from border_hydra.errors import InputError

log = logging.getLogger("border_hydra")

_FEWEST_CELLS = 2048
FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Column:
    """The values of one column, or of a group of columns, and where they came from."""

    where: str  # the file, and for Minari the episode
    name: str
    values: Any  # an array, `Text` or an unread HDF5 dataset; or a dict or tuple of these, nested at will
    place: RowLocator | None = None
    listed: tuple[str, ...] = ()  # the names of the table's columns, if it is several of them side by side

    def location(self, row: int) -> tuple[str, str]:
        return self.place(row) if self.place else (self.where, f"row {row}")

    def error(self, problem: str, row: int | None = None) -> InputError:
        if row is None:
            return InputError(f"{self.where}: column '{self.name}' {problem}")
        where, at = self.location(row)
        return InputError(f"{where}: column '{self.name}', {at} {problem}")

    def parts(self) -> dict[str, "Column"]:
        """Return the columns directly inside a dictionary or tuple. An array has none."""
        if isinstance(self.values, dict):
            named = {str(key).removeprefix("_index_"): part for key, part in self.values.items()}
        elif isinstance(self.values, tuple):
            named = {str(index): part for index, part in enumerate(self.values)}
        else:
            named = {}
        names = self.listed or [f"{self.name}/{key}" for key in named]
        return {
            key: Column(self.where, name, part, self.place)
            for name, (key, part) in zip(names, named.items(), strict=True)
        }

    def leaves(self) -> Iterator["Column"]:
        """Yield every array in this column, however deeply it is nested."""
        if parts := self.parts():
            for part in parts.values():
                yield from part.leaves()
        elif not getattr(self.values, "shape", None):
            raise self.error("is not an array. Save one row for each step.")
        else:
            yield self

    def reordered(self, keys: Sequence[str]) -> "Column":
        """Put listed columns in the order of `keys`, if those are the same columns."""
        return self._only(keys) if self.listed and set(keys) == set(self.values) else self

    def restricted_to(self, space: gym.Space) -> "Column":
        """Drop the keys that the space lacks, as after a wrapper. A Box keeps the one array that fits it."""
        if not isinstance(self.values, dict):
            return self
        parts = self.parts()
        if isinstance(space, gym.spaces.Dict):
            if not set(keys := [str(key) for key in space.spaces]) <= parts.keys():
                self._check_keys(keys)
            kept = {
                str(key): parts[str(key)].restricted_to(part).values for key, part in space.spaces.items()
            }
            return replace(self._only(keys) if self.listed else self, values=kept)
        if isinstance(space, gym.spaces.Box) and not self.listed:
            arrays = [part for part in parts.values() if getattr(part.values, "shape", None)]
            fitting = [part for part in arrays if part.values.shape[1:] == space.shape]
            if len(fitting) == 1 and fitting[0].values.dtype == space.dtype:
                return fitting[0]
        return self

    def names(self) -> set[str]:
        """Return the names of all the innermost columns, whether or not they are arrays."""
        return {name for part in self.parts().values() for name in part.names()} or {self.name}

    def __len__(self) -> int:
        return len(next(self.leaves()).values)

    def check_length(self, rows: int, reason: str) -> None:
        for leaf in self.leaves():
            if (found := len(leaf.values)) != rows:
                raise leaf.error(
                    f"has {found} rows, but {reason}: the lengths part at row {min(found, rows)}."
                )

    def observation_blocks(self, spaces: Spaces) -> Iterator[tuple[slice, np.ndarray]]:
        """Check and encode the column as observations, and yield each block of rows with its slice."""
        encoded = np.broadcast_to(spaces.obs_dtype(0), (len(self), *spaces.obs_shape))
        for block in self._blocks(encoded):
            yield block, spaces.encode_obs_batch(self._read(block, spaces.observation))

    def actions(self, spaces: Spaces, places: np.ndarray | None = None) -> np.ndarray:
        """Check and encode the column as actions. Row i goes to `places[i]`, if that is given."""
        single = isinstance(spaces.action, gym.spaces.Discrete)
        if single and not self.parts() and self.values.shape[1:] == (spaces.action_dim,) != (1,):
            raise self.error(
                f"has {spaces.action_dim} numbers in each row, which looks one-hot, but {spaces.action} "
                "needs each action's id. Save actions.argmax(axis=1)."
            )
        out = np.empty((len(self), *spaces.actions.shape), spaces.actions.dtype)
        for block in self._blocks(out):
            values = self._read(block, spaces.action, action=True)
            out[block if places is None else places[block]] = spaces.encode_action_batch(values)
        return out

    def rewards(self) -> np.ndarray:
        return self.scalars().astype(np.float32)

    def flags(self) -> np.ndarray:
        values = self.scalars()
        self._refuse_rows((values != 0) & (values != 1), values, 0, "but a flag is 0 or 1.")
        return values.astype(bool)

    def probabilities(self) -> np.ndarray:
        values = self.scalars()
        self._refuse_rows(
            (values <= 0) | (values > 1), values, 0, "but a probability is above 0, and 1 at most."
        )
        return values.astype(np.float32)

    def numbers(self) -> np.ndarray:
        values = self._finite_rows(slice(0, None))
        return values.astype(np.int8) if values.dtype == bool else values

    def scalars(self) -> np.ndarray:
        if self.parts() or math.prod(self.values.shape[1:]) != 1:
            found = "is a group" if self.parts() else f"has shape {self.values.shape}"
            raise self.error(f"{found}, but needs one number in each row: shape (N,) or (N, 1).")
        return self._finite_rows(slice(0, None)).reshape(-1)

    def _blocks(self, encoded: np.ndarray) -> Iterator[slice]:
        # Blocks follow HDF5's chunks: a compressed chunk that two blocks shared would be unpacked twice.
        leaves = list(self.leaves())
        chunk_rows = max((getattr(leaf.values, "chunks", None) or (1,))[0] for leaf in leaves)
        narrow = all(len(leaf.values.shape) == 1 for leaf in leaves)  # each costs a call for each block
        return row_slices(
            encoded, multiple_of=max(chunk_rows, _FEWEST_CELLS) if self.listed and narrow else chunk_rows
        )

    def _read(self, block: slice, space: gym.Space, action: bool = False) -> Any:
        """Read and check a block of rows, arranged as a batch of the space's values."""
        parts = self.parts()
        if isinstance(space, gym.spaces.Dict):
            self._check_keys([str(key) for key in space.spaces])
            return {key: parts[str(key)]._read(block, own, action) for key, own in space.spaces.items()}
        if self.listed:
            return self._side_by_side(block, space, action)
        if isinstance(space, gym.spaces.Tuple):
            self._check_keys([str(index) for index in range(len(space))])
            return tuple(parts[str(i)]._read(block, own, action) for i, own in enumerate(space.spaces))
        if parts:
            raise self.error(f"has the keys {sorted(parts)}, but the environment has {space}. {_WRONG_ENV}")

        shape, found = space.shape or (), self.values.shape[1:]
        if [size for size in found if size != 1] != [size for size in shape if size != 1]:
            raise self.error(f"has shape {found}, but the environment's is {shape}. {_WRONG_ENV}", 0)
        if isinstance(space, Labels):
            return self._label_indices(block, space)
        return self._check_whole_numbers(self._finite_rows(block).reshape(-1, *shape), block, space, action)

    def _side_by_side(self, block: slice, space: gym.Space, action: bool) -> Any:
        """Read a block of rows from listed columns, joined into one value of the space."""
        leaves = list(self.leaves())
        if isinstance(space, gym.spaces.Tuple) and len(space) == len(leaves):
            return tuple(leaf._read(block, own, action) for leaf, own in zip(leaves, space, strict=True))
        width = sum(math.prod(leaf.values.shape[1:]) for leaf in leaves)
        if space.shape is None or width != math.prod(space.shape):
            raise self.error(f"has {width} numbers in each row, but the run needs {space}. {_WRONG_COLUMNS}")
        values = np.column_stack(
            [leaf._finite_rows(block).reshape(block.stop - block.start, -1) for leaf in leaves]
        )
        return self._check_whole_numbers(values.reshape(-1, *space.shape), block, space, action)

    def _label_indices(self, block: slice, space: Labels) -> np.ndarray:
        """Return the index in the space of each row's label."""
        if isinstance(self.values, Text):
            labels, codes = self.values.labels, self.values.codes[block].reshape(-1)
        else:
            distinct, codes = np.unique(self._finite_rows(block).reshape(-1), return_inverse=True)
            labels = distinct.tolist()
        places = np.array([space.find(label) for label in labels], np.int64)[codes]
        if places[row := int(places.argmin())] < 0:
            problem = (
                f"holds {labels[codes[row]]!r}, which is not in {space}. Repair it, or train from scratch."
            )
            raise self.error(problem, block.start + row)
        return places

    def _check_whole_numbers(
        self, values: np.ndarray, block: slice, space: gym.Space, action: bool
    ) -> np.ndarray:
        """Refuse values that are not among the whole numbers that the space allows."""
        limits = _whole_number_limits(space, action)
        if limits is None or (isinstance(space, gym.spaces.Box) and values.dtype == np.uint8):
            return values
        outside = (values < limits[0]) | (values > limits[1]) | (values % 1 != 0)
        self._refuse_rows(outside, values, block.start, f"which is not in {space}. {_WRONG_ENV}")
        return values.astype(space.dtype)

    def _only(self, keys: Sequence[str]) -> "Column":
        parts = self.parts()
        return replace(
            self, values={k: parts[k].values for k in keys}, listed=tuple(parts[k].name for k in keys)
        )

    def _check_keys(self, keys: list[str]) -> None:
        if set(found := self.parts()) != set(keys):
            has = f"has the keys {sorted(found)}" if found else "is one array"
            raise self.error(f"{has}, but the environment has the keys {sorted(keys)}. {_WRONG_ENV}")

    def _finite_rows(self, block: slice) -> np.ndarray:
        if isinstance(self.values, Text):
            label = self.values.labels[self.values.codes.flat[0]]
            raise self.error(
                f"holds {label!r}, but this run needs numbers there. Save it as an array of numbers.", 0
            )
        if self.values.dtype.kind not in "biuf":
            raise self.error(f"holds {self.values.dtype} values. Save it as an array of numbers.")
        try:
            values = np.asarray(self.values[block])
        except OSError as error:
            raise self.error(f"cannot be read ({error}). Fetch the file again.", block.start) from error
        # A NaN reaches both extremes and fails every comparison.
        is_float = values.dtype.kind == "f"
        if is_float and not -FLOAT32_MAX <= float(values.min()) <= float(values.max()) <= FLOAT32_MAX:
            bad = ~(np.abs(values.astype(np.float64)) <= FLOAT32_MAX)
            if np.isnan(values[index := np.unravel_index(bad.argmax(), bad.shape)]):
                raise self.error(f"is empty or nan, so it {NO_VALUE}", block.start + int(index[0]))
            self._refuse_rows(
                bad, values, block.start, "which is not a finite float32. Repair or remove the row."
            )
        return values

    def _refuse_rows(self, bad: np.ndarray, values: np.ndarray, first_row: int, why: str) -> None:
        if bad.any():
            index = np.unravel_index(np.argmax(bad), bad.shape)
            raise self.error(f"holds {values[index]}, {why}", first_row + int(index[0]))


def warn_of_dropped_keys(whole: Column, space: gym.Space, path: str) -> None:
    if dropped := sorted(whole.names() - whole.restricted_to(space).names()):
        log.warning(
            "%s: the policy is not shown %s, which this run's observations lack.", path, ", ".join(dropped)
        )


_WRONG_ENV = "Check that env.id and every dataset.source are the same task."
_WRONG_COLUMNS = "Check env.id and dataset.columns."


def _whole_number_limits(space: gym.Space, action: bool) -> tuple[Any, Any] | None:
    """Return the least and greatest value of a space that can encode only whole numbers, else None."""
    if isinstance(space, gym.spaces.Discrete):
        return space.start, space.start + space.n - 1
    if isinstance(space, gym.spaces.MultiDiscrete):
        return space.start, space.start + space.nvec - 1
    if isinstance(space, gym.spaces.MultiBinary) and action:  # an observation of this kind is taken as it is
        return 0, 1
    if isinstance(space, gym.spaces.Box) and space.dtype == np.uint8:
        return 0, 255
    return None
