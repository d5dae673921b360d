"""What an agent declares about its data. The buffer's columns and the engine's inputs follow from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError

Arrays = dict[str, np.ndarray]
HAS_NEXT = "has_next"  # comes with any `Next`
_USUAL = ("obs", "next_obs", "action", "reward", "continues", "steps", "weight")


@dataclass(frozen=True)
class Field:
    """The shape and type of one step's value."""

    shape: tuple[int, ...] = ()
    dtype: str = "float32"

    def zeros(self, *lead: int) -> np.ndarray:
        return np.zeros((*lead, *self.shape), self.dtype)


@dataclass(frozen=True)
class Next:
    """Declares a field that holds the `action`, `reward` or a stored field of the step at `next_obs`.

    `batch.has_next` is 0 where no step followed, and the last step's own value stands in.
    """

    of: str


@dataclass(frozen=True)
class Chunk:
    """Declares a field with the `action`, `reward` or a stored field of `length` steps in a row.

    It has the shape (length, ...), with the row's own step first. A second field, NAME_valid, is 0 past the
    episode's end, where the last step's values stand in.
    """

    of: str
    length: int


@dataclass(frozen=True)
class Derived:
    """Declares a field that is computed from a whole rollout before it is learned from.

    `function` takes a batch whose fields lead with (steps, environments), and returns floats that do too. If
    it is `by_row`, it takes ordinary batches, a part of the rollout at a time, which spares memory. One
    that is also `pure` follows the rules of a loss, and is compiled as that is.
    """

    function: Callable[[Any], Any]
    shape: tuple[int, ...] = ()
    by_row: bool = False
    pure: bool = False


@dataclass(frozen=True)
class ReturnToGo:
    """Declares a lower bound on the discounted return after a dataset's row; −∞ for a collected one."""

    gamma: float


def mask_fields(spaces: Spaces) -> dict[str, Field]:
    names = ("mask", "next_mask") if spaces.masks or spaces.held else ()
    return dict.fromkeys(names, Field((spaces.action_dim,), "bool"))


@dataclass(frozen=True)
class DataSpec:
    """Declares an agent's kind of buffer, and the fields that its batches have besides the usual ones.

    Rollouts, stored fields, kept state and `info` cannot come from a dataset.
    """

    source: Literal["replay", "rollout"] = "replay"
    """A rollout is the last `trainer.opt_interval` steps, each used once before any is used twice."""
    stored: Mapping[str, Field] = field(default_factory=dict)
    """What `explore` returns in `Acted.extras`. It needs `trainer.warmup_actions=policy`."""
    state: Mapping[str, Field] = field(default_factory=dict)
    """What `act` and `explore` take last and return in `Acted.state`. It is 0 at a reset."""
    derived: Mapping[str, Next | Chunk | Derived | ReturnToGo] = field(default_factory=dict)
    """Fields that are read from later steps, or computed from a rollout."""
    sequence: int = 1
    """A batch holds runs of this many steps: all their first steps, and so on. `batch.ends` marks an
    episode's last step. In replay, a run goes on into the next episode, and has the weight 0 past the
    newest row."""
    keeps_state: bool = True
    """Whether batches hold the state, as it was before acting."""
    burn_in: int = 0
    """In replay, this many of a sequence's first steps have the weight 0."""
    info: Mapping[str, str] = field(default_factory=dict)
    """Fields that hold a number from each step's `info`, and their keys there. They are not scaled, and
    are summed over `buffer.n_step` as the reward is. `env.action_repeat` is refused."""

    @property
    def kept(self) -> dict[str, Field]:
        """What a buffer keeps of each step beyond the transition."""
        state = self.state if self.keeps_state else {}
        return {**self.stored, **state, **dict.fromkeys(self.info, Field())}

    @property
    def following(self) -> dict[str, str]:
        """The `Next` fields, each with the name of the field that it is the next value of."""
        return {name: how.of for name, how in self.derived.items() if isinstance(how, Next)}

    @property
    def linked(self) -> dict[str, Next | Chunk]:
        """The fields that are read from later steps."""
        return {name: how for name, how in self.derived.items() if isinstance(how, Next | Chunk)}

    @property
    def computed(self) -> dict[str, Derived]:
        """The fields that the agent's own functions compute."""
        return {name: how for name, how in self.derived.items() if isinstance(how, Derived)}

    @property
    def returns(self) -> dict[str, float]:
        return {name: how.gamma for name, how in self.derived.items() if isinstance(how, ReturnToGo)}

    @property
    def in_rewards(self) -> tuple[str, ...]:
        """The derived fields that hold rewards or returns, and so are scaled as rewards are."""
        return (*self.returns, *(name for name, how in self.linked.items() if how.of == "reward"))

    def added(self, spaces: Spaces) -> tuple[str, ...]:
        """Return the names that a batch has besides the usual ones."""
        return tuple(name for name in self.fields(spaces) if name not in _USUAL)

    def fields(self, spaces: Spaces) -> dict[str, Field]:
        """Return every field of a batch, observations first, or refuse a bad declaration."""
        obs = Field(spaces.obs_shape, np.dtype(spaces.obs_dtype).name)
        fields = {"obs": obs, "next_obs": obs, "action": Field(spaces.actions.shape, spaces.actions.dtype)}
        fields |= dict.fromkeys(("reward", "continues", "steps", "weight"), Field())
        taken = [*fields, "discount", "ends", "row", "last_row", "number", "mask", "next_mask", HAS_NEXT]
        if not isinstance(self.info, Mapping):
            raise InputError(
                f"data_spec has info={self.info!r}. Give each field with its key, as in {{'cost': 'cost'}}."
            )
        for name in (*self.stored, *self.state, *self.info, *self.derived):
            if name in taken or not name.isidentifier() or name.startswith("_"):
                raise InputError(f"data_spec cannot call a field {name!r}. Give it a plain name of its own.")
            taken.append(name)
        fields |= self.kept
        for name, how in self.derived.items():
            if isinstance(how, Next | Chunk) and how.of not in ("action", "reward", *self.kept):
                raise InputError(
                    f"data_spec derives {name} from the next {how.of!r}, which no step keeps. "
                    f"Name one of: {', '.join(['action', 'reward', *self.kept])}."
                )
            if isinstance(how, Chunk):
                fields[name] = Field((how.length, *fields[how.of].shape), fields[how.of].dtype)
                fields[f"{name}_valid"] = Field((how.length,))
            elif isinstance(how, Next):
                fields[name] = fields[how.of]
            else:
                fields[name] = Field(how.shape if isinstance(how, Derived) else ())
        fields |= {HAS_NEXT: Field()} if self.following else {}
        in_order = self.source == "rollout" or self.sequence > 1
        return fields | mask_fields(spaces) | ({"ends": Field()} if in_order else {})
