"""Defines the settings of population-based training, and how it draws and perturbs a tuned value."""

import math
from dataclasses import dataclass
from random import Random
from typing import Annotated, Any

from border_hydra.config.parse import parse
from border_hydra.config.values import BelowOne, Count, Fraction, Natural, Range

Values = dict[str, float]  # by dotted key


@dataclass(frozen=True)
class Tuned:
    """A config key with the values that it may take: the two ends of an interval, or a sorted list."""

    key: str
    values: tuple[float, ...]
    interval: bool = False
    log: bool = False

    def draw(self, rng: Random) -> float:
        if not self.interval:
            return rng.choice(self.values)
        if self.log:
            return self._within(math.exp(rng.uniform(*map(math.log, self.values))))
        return self._within(rng.uniform(*self.values))

    def perturbed(self, value: float, share: float, rng: Random) -> float:
        """Return a neighbour in the list, or the value made larger or smaller by this share.

        In an interval between 0.5 and 1, such as a discount's, it is the distance from 1 that changes.
        """
        if not self.interval:
            place = self.values.index(value)
            neighbours = [self.values[i] for i in (place - 1, place + 1) if 0 <= i < len(self.values)]
            return rng.choice(neighbours or [value])
        factor = 1 + rng.choice((-share, share))
        near_one = self.values[0] >= 0.5 and self.values[-1] <= 1
        return self._within(1 - (1 - value) * factor if near_one else value * factor)

    def _within(self, value: float) -> float:
        """Round the value so that it can be read, and clamp it to the interval."""
        return min(max(float(f"{value:.6g}"), self.values[0]), self.values[-1])


@dataclass(frozen=True)
class PbtSettings:
    """Configures population-based training, under `hydra/sweeper=pbt`."""

    population: Annotated[int, Range(2, 1024)] = 8
    """The members. Population `seed` gives them the seeds from `seed` × `population` on."""
    interval: Count = 1
    """The evaluations between two rounds. Those within the warm-up do not count."""
    quantile: Annotated[float, Range(0, 0.5)] = 0.25
    """The share of the worst members that copy, and of the best that are copied. 0 is a random search."""
    resample: Fraction = 0.25
    """The chance that a copied value is drawn anew from its whole range."""
    perturb: BelowOne = 0.2
    """Otherwise it is multiplied by 1 ± this, within its range. In a range within 0.5 and 1, such as a
    discount's, 1 − x is. A listed value moves to a neighbour."""
    space: tuple[Tuned, ...] = ()
    """The search space: a sweep for each key, in Hydra's grammar."""
    start: tuple[Tuned, ...] = ()
    """Narrower sweeps for the first values, as in `{optimizer.lr:'interval(1e-4,3e-4)'}`."""

    def first_values(self, rng: Random) -> Values:
        sources = {tuned.key: tuned for tuned in (*self.space, *self.start)}
        return {key: tuned.draw(rng) for key, tuned in sources.items()}

    def explore(self, values: Values, rng: Random) -> Values:
        """Return the values for a copy of a member that has these."""
        return {
            tuned.key: tuned.draw(rng)
            if rng.random() < self.resample
            else tuned.perturbed(values[tuned.key], self.perturb, rng)
            for tuned in self.space
        }

    def exploit(self, scores: dict[int, float], rng: Random) -> dict[int, int]:
        """Map each of the worst members to the one of the best that it copies. A higher score is better.

        NaN is the worst score. A member that is as good as the one drawn for it is left alone.
        """
        scores = {index: -math.inf if math.isnan(score) else score for index, score in scores.items()}
        ranked = sorted(scores, key=lambda index: (scores[index], rng.random()))
        count = min(math.ceil(round(self.quantile * len(ranked), 9)), len(ranked) // 2)
        parents = {index: rng.choice(ranked[-count:]) for index in ranked[:count]}
        return {index: parent for index, parent in parents.items() if scores[parent] > scores[index]}


@dataclass(frozen=True)
class Stage:
    """A stretch of training in one member's folder, with fixed values. It lasts until the next stage."""

    member: Natural  # the index in the pack
    opt_steps: Natural  # where it began
    env_steps: Natural
    values: dict[str, float]


@dataclass(frozen=True)
class Lineage:
    """What a member's summary.json holds under `pbt`: the settings, and the stages behind its weights."""

    settings: PbtSettings
    ancestry: tuple[Stage, ...]

    @classmethod
    def of(cls, summary: dict[str, Any]) -> "Lineage | None":
        """Return the lineage in a run's summary, or None if the run is in no population."""
        return parse(cls, summary["pbt"], "summary.json's pbt") if summary.get("pbt") else None
