"""What a run needs in order to measure its `evaluation.score`."""

from collections.abc import Collection
from dataclasses import replace

from border_hydra.config.score import ESTIMATE, RETURN
from border_hydra.datasets.transitions import concatenate
from border_hydra.errors import InputError, did_you_mean
from border_hydra.fqe.estimator import Estimator, check_estimable
from border_hydra.training.task import Task


def make_estimator(task: Task, remembers: bool) -> Estimator | None:
    """On all of the data, with its own rewards, as `border-hydra estimate` reads it."""
    evaluation, config = task.config.evaluation, task.config.dataset
    if evaluation.score != ESTIMATE or task.dataset is None:
        return None
    check_estimable(task.spaces, remembers)
    if config.reward_scale == 0:
        raise InputError(f"dataset.reward_scale=0 leaves evaluation.score={ESTIMATE} no rewards to go by.")
    data = concatenate([part for part in (task.dataset.train, task.dataset.held_out) if part is not None])
    data = replace(data, reward=(data.reward - config.reward_shift) / config.reward_scale)
    return Estimator(data, task.spaces, evaluation.gamma, evaluation.updates)


def check_measured(metric: str, names: Collection[str]) -> None:
    if metric != RETURN and metric not in names:
        raise InputError(
            f"evaluation.score={metric} is not among this run's scores: {', '.join(names) or 'it has none'}."
            f"{did_you_mean(metric, names)}"
        )
