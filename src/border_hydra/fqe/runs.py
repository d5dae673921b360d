"""Estimating the returns of run folders. Runs that are judged on the same rows are fitted together."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from border_hydra.agents.core.policy import Policy
from border_hydra.config.run import DatasetConfig
from border_hydra.console import log
from border_hydra.datasets.load import Dataset, check_trusted_files, load_dataset
from border_hydra.datasets.transitions import Transitions
from border_hydra.errors import InputError
from border_hydra.fqe.estimator import Estimate, Estimator, check_estimable
from border_hydra.fqe.overlap import without_trained_episodes
from border_hydra.report.runs import read_runs
from border_hydra.runs.folder import RunFolder
from border_hydra.runs.policy import load_policy
from border_hydra.supplied import is_supplied


@dataclass
class Comparison:
    """The runs that are estimated on the same rows of a dataset."""

    source: str
    estimator: Estimator
    held_out: bool  # whether those are the rows that the runs held out, or all of a dataset new to them
    policies: dict[Path, Policy] = field(default_factory=dict)
    estimates: dict[Path, Estimate] = field(default_factory=dict)


@dataclass(frozen=True)
class Estimates:
    paths: list[Path]
    comparisons: list[Comparison]
    refused: dict[Path, str]

    def records(self) -> list[dict[str, Any]]:
        """Return the figures of each run, with those of the logged policy on its data."""
        found = {path: (Estimate(why_none=why), Estimate()) for path, why in self.refused.items()}
        for each in self.comparisons:
            found |= {path: (estimate, each.estimator.logged) for path, estimate in each.estimates.items()}
        records = []
        for path in self.paths:
            own, logged = asdict(found[path][0]), found[path][1]
            why = own.pop("why_none")
            data = {"data_return": logged.estimate, "data_low": logged.ci_low, "data_high": logged.ci_high}
            records.append({"run": str(path), **own, **data, "warnings": [why] if why else []})
        return records


def estimate_runs(
    folders: Sequence[Path], source: str | None, gamma: float, updates: int | None, weights: str, trust: bool
) -> Estimates:
    """Estimate each run in or below the folders, on its held-out episodes or on the data at `source`."""
    if not 0 <= gamma <= 1:
        raise InputError(f"A gamma of {gamma:g} is no discount. Give a number from 0 to 1.")
    if updates is not None and updates < 1:
        raise InputError(f"{updates} updates are too few. Give 1 or more.")
    runs, unreadable = read_runs(folders)
    for why in unreadable:
        log.warning(f"Left out: {why}")
    datasets: dict[str, Dataset] = {}
    comparisons: dict[Any, Comparison] = {}
    refused: dict[Path, str] = {}
    for run in runs:
        try:
            if run.status == "failed" and run.diverged:
                raise InputError(f"Its training diverged: {run.error}")
            policy = load_policy(run.path, weights, trust)
            check_estimable(policy.spaces, bool(policy.agent.data_spec().state))
            config = _dataset_config(policy, source)
            dataset = _load(policy, config, trust, datasets)
            trained_on = RunFolder(run.path).read_summary().get("dataset_fingerprint")
            named_own = source is None or _is_among(source, policy.config.dataset.source)
            if named_own and trained_on not in (None, dataset.fingerprint):
                raise InputError(
                    f"{config.source} is not all and only what the run read, so the rows that it held out "
                    "are unknown. Name a copy of that, or only new data, with --dataset SOURCE."
                )
            is_own = named_own or trained_on == dataset.fingerprint
            if not is_own:
                dataset = _load(policy, replace(config, holdout=0), trust, datasets)
            data = dataset.rows_to_estimate_on(held_out=is_own)
            if not is_own and (trained := _training_rows(policy, trained_on, trust, datasets)):
                data = without_trained_episodes(data, trained, str(source))
            elif not is_own and policy.config.dataset.source:
                log.warning(f"{run.path}: its own data is not at hand, so {source} is taken to be new to it.")
            endless = config.episode_ends == "never"
            rows = is_own, len(data), float(data.reward.sum())
            key = dataset.fingerprint, rows, endless, json.dumps(dataset.spaces.to_json())
            if key not in comparisons:
                name = config.source if isinstance(config.source, str) else ", ".join(config.source or ())
                comparisons[key] = Comparison(
                    name, Estimator(data, dataset.spaces, gamma, updates, endless), is_own
                )
            comparisons[key].policies[run.path] = policy
        except InputError as error:
            refused[run.path] = str(error)
    if not comparisons:
        raise InputError(next(f"{path}: {why}" for path, why in refused.items()))
    for each in comparisons.values():
        log.info(
            f"Fitting the values of {len(each.policies)} of the runs, in {each.estimator.updates:,} updates."
        )
        each.estimates = dict(zip(each.policies, each.estimator(list(each.policies.values())), strict=True))
    return Estimates([run.path for run in runs], list(comparisons.values()), refused)


def _training_rows(
    policy: Policy, fingerprint: str | None, trust: bool, loaded: dict[str, Dataset]
) -> Transitions | None:
    """Return the rows that the run trained on, if its dataset is still on disk as it was."""
    try:
        own = _load(policy, _dataset_config(policy, None), trust, loaded)
    except InputError:
        return None
    return own.train if fingerprint in (None, own.fingerprint) else None


def _is_among(source: str, own: str | tuple[str, ...] | None) -> bool:
    """Tell whether `source` is on disk, and among the run's own sources."""
    names = [own] if isinstance(own, str) else own or ()
    return not is_supplied(source) and Path(source).resolve() in [Path(name).resolve() for name in names]


def _dataset_config(policy: Policy, source: str | None) -> DatasetConfig:
    own = policy.config.dataset
    if source is None and (own.source is None or is_supplied(own.source)):
        raise InputError("The run has no dataset on disk. Name one with --dataset SOURCE.")
    return DatasetConfig(source or own.source, own.columns, own.episode_ends, holdout=own.holdout)


def _load(policy: Policy, config: DatasetConfig, trust: bool, loaded: dict[str, Dataset]) -> Dataset:
    """Load the data as the run did, in its encoding but unscaled, unless `loaded` has it."""
    spaces, env, agent = policy.spaces.unscaled().replace(held=()), policy.config.env, policy.config.agent
    # The environment tells the time limit alone.
    env = replace(env, n_envs=1, vector="sync" if env.vector == "subprocess" else env.vector, info_keys=())
    env = replace(env, normalize_obs=False, normalize_reward=False, clip_normalized=False)
    key = repr((config, env, agent.clones)) + json.dumps(spaces.to_json())
    if key not in loaded:
        check_trusted_files(config, trust)
        loaded[key] = load_dataset(config, spaces, env, agent)
    return loaded[key]
