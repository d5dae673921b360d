"""Reading where the weights of a population's member came from, for a report."""

import math
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from border_hydra.config.population import Lineage, PbtSettings, Stage, Tuned
from border_hydra.errors import InputError


@dataclass(frozen=True)
class Population:
    """A population, as one of its members knows it."""

    members: tuple[Path, ...]  # the run folders, in the pack's order
    settings: PbtSettings
    ancestry: tuple[Stage, ...]  # this member's

    @classmethod
    def of(cls, path: Path, summary: dict[str, Any]) -> "Population | None":
        """Return the population of the run in `path`, or None if it is in none."""
        try:
            if (lineage := Lineage.of(summary)) is None:
                return None
            members = tuple(Path(os.path.normpath(path.resolve() / to)) for to in summary["pack"]["members"])
        except (InputError, KeyError, TypeError) as error:
            raise InputError(f"{path / 'summary.json'} is damaged: {error}") from error
        keys, stages = {tuned.key for tuned in lineage.settings.space}, lineage.ancestry
        if not stages or any(each.member >= len(members) or each.values.keys() != keys for each in stages):
            raise InputError(f"{path / 'summary.json'} is damaged: its ancestry does not fit its population.")
        return cls(members, lineage.settings, stages)

    def stretches(self) -> list[tuple[Path, float, float]]:
        """List each stage's folder, with the opts after which and up to which its records are the stage's."""
        starts = [stage.opt_steps for stage in self.ancestry[1:]]
        folders = [self.members[stage.member] for stage in self.ancestry]
        return list(zip(folders, [-1, *starts], [*starts, math.inf], strict=True))

    def config_values(self) -> dict[str, Any]:
        """Describe the search by dotted key, so that populations which differ only in seed form one group."""
        settings = self.settings
        starts = {tuned.key: f" from {_described(tuned)}" for tuned in settings.start}
        values = {each.key: f"pbt({_described(each)}{starts.get(each.key, '')})" for each in settings.space}
        own = [each for each in fields(settings) if each.name not in ("space", "start")]
        return values | {
            f"hydra.sweeper.{each.name}": getattr(settings, each.name)
            for each in own
            if getattr(settings, each.name) != each.default
        }


def _described(tuned: Tuned) -> str:
    return ("log:" if tuned.log else "") + (".." if tuned.interval else ",").join(
        f"{value:g}" for value in tuned.values
    )
