"""The Python interface: train, resume or build a run, and load its policy, environment or results."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from border_hydra import supplied
from border_hydra.config.compose.composer import compose_run, from_config
from border_hydra.config.compose.folders import add_config_dirs
from border_hydra.config.parse import parse
from border_hydra.config.run import BatchedConfig, EnvConfig
from border_hydra.config.secrets import mark_references
from border_hydra.config.trust import ENVIRONMENT
from border_hydra.console import configure_logging, log
from border_hydra.errors import InputError, require
from border_hydra.jobs.hydra_job import run_as_job
from border_hydra.jobs.plan import plan_new, plan_resume_from_config
from border_hydra.jobs.result import RunResult
from border_hydra.jobs.train import new_job, open_run, report_result, resume_run, run_job, run_new
from border_hydra.runs.artifacts import run_folder
from border_hydra.runs.folder import RunFolder

if TYPE_CHECKING:
    import gymnasium as gym
    import pandas as pd

    from border_hydra.agents.core.policy import Policy
    from border_hydra.jobs.build import BuiltRun
    from border_hydra.report.frames import Results

Config = Sequence[str] | str | DictConfig


def train(
    overrides: Config = (),
    config_dirs: Sequence[str | Path] = (),
    trust: bool = False,
    *,
    env: Any = None,
    dataset: Any = None,
) -> RunResult:
    """Train one job, given the overrides that the command line takes, or a config that Hydra composed.

    - `env` is a function or class that makes an environment, and gets `env.kwargs`. It may also be one
      environment, which is then exclusive and which you close. Either may be batched, or a PettingZoo
      `ParallelEnv`.
    - `dataset` is a dictionary of arrays or a DataFrame.
    - With `trust`, a dataset may name an environment of its own.

    The config holds only a name for these, such as `in-memory/MyEnv`. So `resume` needs them again, and
    the commands `eval`, `collect` and `rerun` need an environment with an id.

    Raises `InputError` before training if the input is wrong, `RuntimeError` if the run or all its seeds
    fail, and `KeyboardInterrupt` once a signal has stopped and saved it.
    """
    with _supplying(env, dataset):
        folders, names = add_config_dirs(config_dirs), _in_memory_overrides(env, dataset)
        if isinstance(overrides, DictConfig):
            with new_job(*from_config(overrides, names), trust) as job:
                return _raise_unless_done(run_job(job))
        return _raise_unless_done(
            run_as_job([*_override_list(overrides), *names], folders, partial(run_new, trust=trust))
        )


def resume(
    run_dir: str | Path,
    overrides: Sequence[str] | str = (),
    config_dirs: Sequence[str | Path] = (),
    trust: bool = False,
    *,
    env: Any = None,
    dataset: Any = None,
) -> RunResult:
    """Continue or extend a run. Pass again the `env` and `dataset` that `train` was given."""
    add_config_dirs(config_dirs)
    needed = supplied.arguments(RunFolder(run_dir).read_config(trust))
    for name, value in (("env", env), ("dataset", dataset)):
        if value is not None and name not in needed:
            raise InputError(f"The {name} of {run_dir} did not come from Python. Leave out {name}=.")
    with _supplying(env, dataset):
        return _raise_unless_done(resume_run(run_dir, _override_list(overrides), trust))


@contextmanager
def build(
    cfg: Config = (),
    config_dirs: Sequence[str | Path] = (),
    trust: bool = False,
    *,
    env: Any = None,
    dataset: Any = None,
    resume: bool = False,
) -> Iterator["BuiltRun"]:
    """Build a run for a Lightning Trainer of your own.

    Fit it with `pl.Trainer(callbacks=run.callbacks).fit(run.module, run.loader)`. It takes and raises what
    `train` does. With `resume`, a run that the folder holds is continued.
    """
    with ExitStack() as stack:
        stack.enter_context(_supplying(env, dataset))
        job = stack.enter_context(new_job(*_compose(cfg, config_dirs, env, dataset), trust))
        plan = (
            plan_resume_from_config(job) if resume and RunFolder(job.run_dir).holds_run() else plan_new(job)
        )
        run = stack.enter_context(open_run(plan))
        yield run
    if not run.fitted:
        log.info("The run was not fitted, so nothing was trained or written.")
        return
    _raise_unless_done(report_result(plan, run.members))


def load_results(folder: str | Path | Sequence[str | Path], *more: str | Path) -> "Results":
    """Load every run in or below the folders, as pandas frames in `.runs`, `.curves` and `.diagnostics`."""
    require("pandas", "report", "load_results")
    from border_hydra.report.frames import load

    first = [folder] if isinstance(folder, str | Path) else folder
    return load([Path(each).expanduser() for each in (*first, *more)])


def estimate(
    folders: str | Path | Sequence[str | Path],
    dataset: Any = None,
    gamma: float = 0.99,
    *,
    updates: int | None = None,
    weights: str = "best",
    trust: bool = False,
) -> "pd.DataFrame":
    """Estimate the return of every run in or below the folders, as the command `estimate` does.

    There is a row for each run, and then one for the logged policy. `dataset` is a path, a dictionary of
    arrays or a DataFrame. If it is what a run trained on, only the episodes that it held out are used.
    """
    pandas = require("pandas", "report", "estimate")
    from border_hydra.fqe.runs import estimate_runs
    from border_hydra.training.hardware import repeatable_torch

    paths = [Path(each).expanduser() for each in ([folders] if isinstance(folders, str | Path) else folders)]
    in_memory = not (dataset is None or isinstance(dataset, str | Path))
    source = supplied.name_for("data") if in_memory else dataset and str(dataset)
    with _supplying(None, dataset if in_memory else None), repeatable_torch(1):
        found = estimate_runs(paths, source, gamma, updates, weights, trust)
        logged = [each.estimator.logged for each in found.comparisons]
    rows: list[dict[str, Any]] = [
        {
            "run": "the logged policy",
            "estimate": e.estimate,
            "ci_low": e.ci_low,
            "ci_high": e.ci_high,
            "warnings": [],
        }
        for e in logged
    ]
    return pandas.DataFrame([*found.records(), *rows])


def load_policy(run_dir: str | Path, weights: str = "best", trust: bool = False) -> "Policy":
    """Load a run's policy from its "best" or "last" weights. It needs no environment.

    `run_dir` is a folder, or an artifact's address such as "wandb://entity/project/name:v3".
    """
    from border_hydra.runs import policy

    return policy.load_deployed_policy(run_folder(run_dir).path, weights, trust)


def make_env(
    run_dir: str | Path, trust: bool = False, render: bool = False, weights: str = "best"
) -> "gym.Env[Any, Any]":
    """Make a run's environment, wrapped as in evaluation. With `render`, `env.render()` returns a frame.

    A `NormalizeObservation` among its wrappers has the statistics that go with these `weights`, unless it is
    the last: the policy then applies them. A batched environment has one copy, where that can be chosen.
    """
    from border_hydra.envs import build, wrapper_statistics
    from border_hydra.envs.batched import build as batched
    from border_hydra.envs.batched.identify import identified

    folder = run_folder(run_dir)
    raw = folder.read_config(trust, ENVIRONMENT)
    config = parse(EnvConfig, mark_references(raw.get("env") or {}, raw.get("variables") or ()), "env")
    if config.id is None:
        raise InputError(f"{run_dir} has no environment: its env.id is null.")
    with identified(config) as found:
        is_batched = isinstance(found, BatchedConfig)
    if is_batched:
        return batched.wrapped(batched.build(config, 1, render), config)
    env = build.make_env(config, render=render)
    if (folder.path / "last").is_dir():
        statistics = wrapper_statistics.load(folder.weights_dir(weights))
        if wrapper_statistics.outermost(config.wrappers, statistics):
            statistics = wrapper_statistics.as_identity(statistics)
        wrapper_statistics.install(env, statistics, frozen=True)
    return env


def _override_list(overrides: Sequence[str] | str) -> list[str]:
    return shlex.split(overrides) if isinstance(overrides, str) else list(overrides)


def _compose(
    config: Config, config_dirs: Sequence[str | Path], env: Any, dataset: Any
) -> tuple[dict[str, Any], Path | None]:
    folders, names = add_config_dirs(config_dirs), _in_memory_overrides(env, dataset)
    if isinstance(config, DictConfig):
        return from_config(config, names)
    return compose_run([*_override_list(config), *names], folders)


def _in_memory_overrides(env: Any, dataset: Any) -> list[str]:
    """Return the overrides that name an environment or dataset which was passed from Python."""
    overrides = [] if dataset is None else [f"dataset.source={supplied.name_for('data')}"]
    if callable(env):
        name = getattr(getattr(env, "func", env), "__name__", type(env).__name__)
        if name == "<lambda>":  # which would make every task one
            with suppress(Exception), closing(env()) as made:  # one that needs env.kwargs keeps that name
                name = _name_of(made)
        overrides += [f"env.id={supplied.name_for(name)}"]
    elif env is not None:
        overrides += [f"env.id={supplied.name_for(_name_of(env))}", "env.exclusive=true"]
    return overrides


def _name_of(env: Any) -> str:
    task = getattr(env, "unwrapped", env)
    name = getattr(getattr(task, "spec", None), "id", None) or getattr(task, "metadata", {}).get("name")
    return str(name or type(task).__name__)


@contextmanager
def _supplying(env: Any, dataset: Any) -> Iterator[None]:
    """Set up logging, check the types of `env` and `dataset`, and make them available to the run."""
    configure_logging()
    if env is not None and not callable(env):
        import gymnasium as gym

        from border_hydra.envs.batched.conventions import is_batched, is_team
        from border_hydra.envs.build import KINDS

        if not (isinstance(env, gym.Env) or is_batched(env) or is_team(env)):
            raise InputError(
                f"env= is a {type(env).__name__}. {KINDS} Give one, or a function that makes one; "
                "for an id, use the override env.id=NAME."
            )
    if dataset is not None and not (isinstance(dataset, Mapping) or hasattr(dataset, "columns")):
        raise InputError(
            f"dataset= is a {type(dataset).__name__}. Give a dictionary of arrays or a DataFrame; "
            "for a file, use the override dataset.source=PATH."
        )
    with supplied.supplying(env=env, dataset=dataset):
        yield


def _raise_unless_done(result: RunResult) -> RunResult:
    if result.status == "interrupted":
        raise KeyboardInterrupt(f"The run in {result.run_dir} was stopped and saved.")
    if all(run.status == "failed" for run in result.members or [result]):
        raise RuntimeError(f"The run in {result.run_dir} failed: {result.error}")
    return result
