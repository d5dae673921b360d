"""Estimating the returns of run folders. Runs that read the same data are fitted together."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from border_hydra.agents.core.policy import Policy
from border_hydra.config.run import DatasetConfig, EnvConfig
from border_hydra.console import log
from border_hydra.datasets.load import check_trusted_files, load_dataset
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError
from border_hydra.fqe.estimator import Estimate, Estimator, check_estimable
from border_hydra.runs.policy import load_policy
from border_hydra.supplied import is_supplied


@dataclass(frozen=True)
class DatasetEstimates:
    """The estimates of the runs that share a dataset, and facts about that dataset."""

    source: str
    estimates: dict[Path, Estimate]
    data_return: float
    episodes: int
    cut_off: int
    updates: int


def estimate_runs(
    paths: Sequence[Path], source: str | None, gamma: float, updates: int | None, weights: str, trust: bool
) -> tuple[list[DatasetEstimates], dict[Path, str]]:
    """Return the estimates, grouped by dataset, and the reason for each run that could not get one."""
    alike: dict[str, dict[Path, Policy]] = defaultdict(dict)
    refused: dict[Path, str] = {}
    for path in paths:
        try:
            policy = load_policy(path, weights, trust)
            check_estimable(policy.spaces, bool(policy.agent.data_spec().state))
            dataset, spaces, env = _load_arguments(policy, source)
            alike[repr((dataset, env)) + json.dumps(spaces.to_json())][path] = policy
        except InputError as error:
            refused[path] = str(error)
    groups = []
    for members in alike.values():
        policies = list(members.values())
        dataset, spaces, env = _load_arguments(policies[0], source)
        try:
            check_trusted_files(dataset, trust)
            estimator = Estimator(load_dataset(dataset, spaces, env).train, spaces, gamma, updates)
        except InputError as error:
            refused |= dict.fromkeys(members, str(error))
            continue
        log.info(f"Fitting the values of {len(policies)} of the runs, in {estimator.updates:,} updates.")
        found = estimator(policies)
        name = dataset.source if isinstance(dataset.source, str) else ", ".join(dataset.source or ())
        facts = estimator.data_return, estimator.episodes, estimator.cut_off, estimator.updates
        groups.append(DatasetEstimates(name, dict(zip(members, found, strict=True)), *facts))
    return groups, refused


def _load_arguments(policy: Policy, source: str | None) -> tuple[DatasetConfig, Spaces, EnvConfig]:
    """Return the arguments of `load_dataset` that give all the data, unscaled, in this policy's encoding."""
    own, env = policy.config.dataset, policy.config.env
    if source is None and (own.source is None or is_supplied(own.source)):
        raise InputError("The run has no dataset on disk. Name one with --dataset SOURCE.")
    spaces = policy.spaces.unscaled().replace(held=())
    # The environment tells the time limit alone.
    vector = "sync" if env.vector == "subprocess" else env.vector
    env = replace(env, id=None if is_supplied(env.id) else env.id, n_envs=1, vector=vector, info_keys=())
    env = replace(env, normalize_obs=False, normalize_reward=False, clip_normalized=False)
    return DatasetConfig(source or own.source, own.columns), spaces, env
