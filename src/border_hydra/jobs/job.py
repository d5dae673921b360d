"""Defines `Job`. Importing this imports no torch."""

import dataclasses
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from border_hydra.config.parts import ActionLimit
from border_hydra.config.resolve import resolve
from border_hydra.config.run import EnvConfig, RunConfig


@dataclass(frozen=True)
class Job:
    """Pairs a config with the folder that it trains in."""

    raw: dict[str, Any]
    run_dir: Path
    group: str | None = None  # the sweep that the trackers file it under
    trust: bool = False  # whether code that its dataset names may be imported
    resolved: RunConfig | None = None  # `resolve(raw)`, if the caller has it already

    @cached_property
    def config(self) -> RunConfig:
        """Return the checked config, which is resolved at most once."""
        return self.resolved or resolve(self.raw)

    def with_env(self, env: EnvConfig) -> "Job":
        """Return the job for an environment that has been identified, whose rows other values may follow."""
        return dataclasses.replace(self, resolved=resolve(self.raw, env=env))

    def seeds(self) -> list["Job"]:
        """Return one job for each of the `n_seeds` seeds, in seed-N/ folders."""
        first, group = self.config.seed, self.group or self.run_dir.resolve().name
        return [self._with_seed(seed, group) for seed in range(first, first + self.config.n_seeds)]

    def _with_seed(self, seed: int, group: str) -> "Job":
        raw = self.raw | {"seed": seed, "n_seeds": 1}
        config = dataclasses.replace(self.config, seed=seed, n_seeds=1)
        return Job(raw, self.run_dir / f"seed-{seed}", group, self.trust, config)

    @property
    def pack_key(self) -> str:
        """Return a key that is equal for jobs which can train together as a pack.

        Such jobs differ only in seed, name, logger, and the floats of agent, schedules and buffer.
        """

        def shape(part: Any) -> Any:
            if isinstance(part, ActionLimit):  # it sets the actions' units, which a pack shares
                return dataclasses.asdict(part)
            if dataclasses.is_dataclass(part):
                return {f.name: shape(getattr(part, f.name)) for f in dataclasses.fields(part)}
            return "float" if isinstance(part, float) else part

        config = self.config
        key = dataclasses.asdict(config)
        if not config.env.exclusive:  # or else the members would need an instance each
            key |= {"kind": config.agent.kind, "agent": shape(config.agent), "buffer": shape(config.buffer)}
            key["schedules"] = {name: shape(schedule) for name, schedule in config.schedules.items()}
            key |= {"seed": None, "logger": None, "name": None}
        return json.dumps(key, sort_keys=True, default=str)
