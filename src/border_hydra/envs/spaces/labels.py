"""Labels for a dataset's actions and categories, such as "left", and names for its columns.

`Spaces` and agents see a label's index. Datasets, policies and exports translate.
"""

import reprlib
import unicodedata
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict, Discrete

from border_hydra.errors import InputError


class Labels(Discrete):
    """A `Discrete` space whose options are texts, or ids that lie far apart."""

    def __init__(self, labels: Sequence[str] | Sequence[int]) -> None:
        super().__init__(len(labels))
        self.labels = tuple(labels)
        self._places = {str(label): place for place, label in enumerate(labels)}
        self._loosely = {folded(label): place for label, place in self._places.items()}

    def find(self, label: Any) -> int:
        """Return the label's index, or -1 if it is unknown."""
        whole = isinstance(label, float | np.floating) and float(label).is_integer()
        text = str(int(label)) if whole else tidy(str(label))
        return self._places[text] if text in self._places else self._loosely.get(folded(text), -1)

    def places(self, labels: Any, what: str) -> np.ndarray:
        """Return each label's index, or refuse an unknown one. `what` names the value in the error."""
        given = np.asarray(labels)
        found = np.array([self.find(label) for label in given.ravel().tolist()], np.int64)
        if (found < 0).any():
            raise InputError(
                f"{what} is {given.ravel().tolist()[found.argmin()]!r}, which the policy's data did not "
                f"hold. Give one of {reprlib.repr(list(self.labels))}."
            )
        return found.reshape(given.shape)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Labels) and self.labels == other.labels

    def __repr__(self) -> str:
        return f"Labels({list(self.labels)})"


def tidy(text: str) -> str:
    """Strip spaces and normalise accents, so that labels that look alike are equal."""
    return unicodedata.normalize("NFC", text.strip())


def folded(label: str) -> str:
    """Return what spellings of a word share. The case of a single letter, such as a grade, counts."""
    plain = " ".join(unicodedata.normalize("NFKC", label).rstrip(".").split())
    return plain.casefold() if len(plain) > 1 else label


def with_labels(action: Any, space: gym.Space) -> Any:
    """Replace the indices in an action, or in a batch of them, by their labels."""
    if isinstance(space, Dict):
        return {key: with_labels(action[key], part) for key, part in space.spaces.items()}
    if not isinstance(space, Labels):
        return action
    return np.array(space.labels)[action] if np.ndim(action) else space.labels[int(action)]


def numbered(obs: Any, space: gym.Space, columns: Sequence[str] = (), what: str = "The observation") -> Any:
    """Replace an observation's or a batch's labels by indices. `columns` may come by name or in order."""
    if columns:
        values = _by_column(obs, columns)
        if isinstance(space, Dict):
            obs = dict(zip(columns, values, strict=True))
        elif hasattr(obs, "keys"):
            obs = values[0] if len(values) == 1 else np.stack(values, axis=-1)
    if isinstance(space, Labels):
        return space.places(obs, what)
    if isinstance(space, Dict) and hasattr(obs, "keys") and has_labels(space):
        return {
            key: numbered(obs[key], part, what=f"{what}'s {key!r}")
            for key, part in space.items()
            if key in obs
        }
    return obs


def has_labels(space: gym.Space) -> bool:
    return any(map(has_labels, space.values())) if isinstance(space, Dict) else isinstance(space, Labels)


def _by_column(obs: Any, columns: Sequence[str]) -> list[Any]:
    if hasattr(obs, "keys"):
        if missing := [name for name in columns if name not in obs]:
            raise InputError(f"The observation has no {missing[0]!r}. Give it {', '.join(columns)}.")
        return [obs[name] for name in columns]
    if len(columns) > 1 and (count := len(list(obs)) if np.iterable(obs) else 1) != len(columns):
        raise InputError(f"The observation has {count} values. Give it {', '.join(columns)}, in this order.")
    return list(obs) if len(columns) > 1 else [obs]
