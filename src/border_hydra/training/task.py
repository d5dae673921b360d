"""What a pack's members share: the spaces, the environment's config and the dataset."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from border_hydra.agents.fitting import keeps_to_data, spaces_for_agent, warn_of_idle_keys
from border_hydra.config.paths import pin_paths
from border_hydra.config.run import RunConfig
from border_hydra.data.datasets import (
    Dataset,
    describe_dataset,
    kept_to_its_actions,
    load_dataset,
    spaces_without_env,
)
from border_hydra.data.minari_env import with_own_settings
from border_hydra.envs.manners import try_manners
from border_hydra.envs.probe import env_spaces, try_goals
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.runs.folder import RunFolder
from border_hydra.training import units

Reference = tuple[float, float]  # the returns that a normalised score calls 0 and 100


@dataclass(frozen=True)
class Task:
    config: RunConfig
    spaces: Spaces
    dataset: Dataset | None
    reference: Reference | None

    def pin(self, raw: dict[str, Any]) -> dict[str, Any]:
        """The config as a run folder keeps it: naming its environment, and usable from any directory."""
        raw = pin_paths(raw)
        if self.config.env.id is not None and not (raw.get("env") or {}).get("id"):
            raw["env"] = self.config.env.as_section()
        if self.config.dataset.source and self.reference:
            raw["dataset"]["ref_min_score"], raw["dataset"]["ref_max_score"] = self.reference
        return raw


def configured_reference(config: RunConfig) -> Reference | None:
    low, high = config.dataset.ref_min_score, config.dataset.ref_max_score
    return None if low is None or high is None else (low, high)


def describe(config: RunConfig, trust: bool) -> tuple[RunConfig, Spaces | None, Reference | None]:
    """The config with the dataset's environment filled in, and what is known without loading the data."""
    spaces, reference = None, configured_reference(config)
    if config.dataset.source is not None:
        info = describe_dataset(config.dataset, trust, want_env=config.env.id is None)
        spaces, reference = info.spaces, reference or info.reference
        if config.env.id is None and info.env is not None:
            config = dataclasses.replace(config, env=with_own_settings(info.env, config.env))
    if config.env.id is not None:
        spaces = env_spaces(config.env, config.action_masks)
    elif config.online:
        raise InputError("env.id is not set, and the run collects from an environment. Give env.id=NAME.")
    return config, spaces and spaces_for_agent(config, spaces), reference


def prepare(config: RunConfig, trust: bool, resumed: RunFolder | None) -> Task:
    config, spaces, reference = describe(config, trust)
    fresh = True
    # Weights expect observations, actions and rewards scaled as in the run that they come from.
    if resumed and resumed.holds_run() and (resumed.path / "spaces.json").exists():
        spaces, fresh = _spaces_of(resumed, spaces, str(resumed.path)), False
    elif config.init.run:
        stored = _spaces_of(RunFolder(config.init.run), spaces, f"init.run={config.init.run}")
        spaces = stored.but(masks=(spaces or stored).masks, held=())
    else:
        spaces = spaces or spaces_for_agent(config, spaces_without_env(config.dataset, config.action_masks))
    dataset = None
    if config.dataset.source is not None:
        dataset = load_dataset(config.dataset, spaces, config.env)
        if fresh and config.action_masks and not config.online:
            kept = kept_to_its_actions(dataset)
            dataset = kept if keeps_to_data(config, kept.spaces) else dataset
        spaces = dataset.spaces
    if fresh and config.init.run:
        units.report_inherited(config, spaces)
    elif fresh:
        spaces = units.with_scaling(config, spaces, dataset.train if dataset else None)
    units.warn_of_missing_bounds(config, spaces)
    warn_of_idle_keys(config, spaces)
    if config.env.id is not None:
        here = (config.env.n_envs * config.n_seeds) * (config.online and config.env.vector == "sync")
        try_manners(config.env, spaces, several=here + config.evaluation.episodes > 1)
    if config.buffer.her_config:
        try_goals(config.env, spaces)
    return Task(config, spaces, dataset, reference)


def _spaces_of(folder: RunFolder, spaces: Spaces | None, name: str) -> Spaces:
    stored = folder.read_spaces()
    if spaces is not None and (difference := stored.mismatch(spaces)):
        raise InputError(f"{name} was trained on other spaces than this run has: {difference}")
    return stored
