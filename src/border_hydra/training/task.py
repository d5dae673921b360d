"""What a pack's members share: the spaces, the environment's config and the dataset."""

from dataclasses import dataclass
from typing import Any

from border_hydra.config.paths import pin_paths
from border_hydra.config.run import RunConfig
from border_hydra.config.schema import with_own_defaults
from border_hydra.config.secrets import referenced, unmark_references, with_variables
from border_hydra.datasets.load import Dataset
from border_hydra.envs.spaces import Spaces

Reference = tuple[float, float]  # the returns that a normalised score calls 0 and 100


@dataclass(frozen=True)
class Task:
    config: RunConfig
    spaces: Spaces
    dataset: Dataset | None
    reference: Reference | None

    def pin(self, raw: dict[str, Any]) -> dict[str, Any]:
        """Return the config as a run folder keeps it: naming its environment, and usable from anywhere."""
        raw = with_own_defaults(pin_paths(raw), self.config.agent)
        if self.config.env.id is not None and not (raw.get("env") or {}).get("id"):
            section = self.config.env.as_section()
            raw = with_variables(raw | {"env": unmark_references(section)}, referenced(section))
        if self.config.dataset.source and self.reference:
            raw["dataset"]["ref_min_score"], raw["dataset"]["ref_max_score"] = self.reference
        return raw


def configured_reference(config: RunConfig) -> Reference | None:
    low, high = config.dataset.ref_min_score, config.dataset.ref_max_score
    return None if low is None or high is None else (low, high)
