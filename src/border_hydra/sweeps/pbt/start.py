"""Checks a search space for population-based training, and runs each population as one pack of jobs."""

from dataclasses import replace
from random import Random
from typing import Any

from hydra.core.override_parser.types import Override

from border_hydra.config.compose.folders import CONF_DIR
from border_hydra.config.compose.overrides import key_of
from border_hydra.config.compose.raw import with_value
from border_hydra.config.parse import parse, parse_value
from border_hydra.config.population import PbtSettings, Tuned
from border_hydra.config.resuming import changed_keys
from border_hydra.config.run import RunConfig
from border_hydra.config.score import RETURN
from border_hydra.console import log
from border_hydra.errors import InputError
from border_hydra.sweeps.composer import ComposedJob
from border_hydra.sweeps.grid import MAX_JOBS, parse_sweep
from border_hydra.sweeps.pbt.space import CannotVaryError, parse_start, parse_tuned
from border_hydra.sweeps.sweep import Sweep

_SEED_KEYS = ("seed", "n_seeds")


def start_populations(sweep: Sweep, given: dict[str, Any], arguments: list[str]) -> None:
    """Train one population for each of the config's `n_seeds`. `given` is `hydra.sweeper`."""
    given = {key: value for key, value in given.items() if value is not None}
    params, start = (
        parse_value(dict[str, Any], given.pop(name, {}), f"hydra.sweeper.{name}")
        for name in ("params", "start")
    )
    settings = parse(PbtSettings, given, "hydra.sweeper")
    parsed = parse_sweep(params, arguments, sweep.context.config_loader)
    fixed = [str(override.input_line) for override in parsed if not override.is_sweep_override()]
    config = sweep.compose(fixed, 0).to_train.config
    _check_run(config, settings)
    swept = {override.key_or_group: override for override in parsed if override.is_sweep_override()}
    space = _tunable_space(sweep, fixed, list(swept.values()), arguments)
    first = parse_start(start, space, sweep.context.config_loader)
    sweep.manifest.pbt = settings = replace(settings, space=tuple(space), start=tuple(first))

    shared = [text for text in fixed if key_of(text) not in _SEED_KEYS] + ["n_seeds=1"]
    size, composed = settings.population, list[ComposedJob]()
    # No two populations share a member's seed, whatever their own seeds are.
    for number, seed in enumerate(range(config.seed * size, (config.seed + config.n_seeds) * size)):
        values = settings.first_values(Random(seed))
        own = [f"{swept[key].get_key_element()}={value}" for key, value in values.items()]
        job = sweep.compose([*shared, f"seed={seed}", *own], number)
        composed.append(replace(job, job=replace(job.job, params=values)))
    _check_members_alike(composed, settings)
    sweep.manifest.packs = tuple(tuple(range(n, n + size)) for n in range(0, len(composed), size))
    log.info("Tuning %s in a population of %d", ", ".join(tuned.key for tuned in space), size)
    sweep.run(sweep.add(composed))


def _check_run(config: RunConfig, settings: PbtSettings) -> None:
    trainer = config.trainer
    if config.env.exclusive:
        raise InputError(
            "env.exclusive=true allows one instance, and each member of a population needs its own. "
            "Use hydra/sweeper=optuna."
        )
    if config.evaluation.score == RETURN and config.evaluation.episodes == 0:
        raise InputError("evaluation.episodes=0 leaves no score to rank the members by. Set it to 1 or more.")
    if config.n_seeds * settings.population > MAX_JOBS:
        raise InputError(
            f"n_seeds={config.n_seeds} populations of {settings.population} are more than the "
            f"{MAX_JOBS:,} jobs that a sweep can have. Lower n_seeds."
        )
    opts_apart = trainer.eval_env_interval and trainer.eval_env_interval / trainer.opt_interval
    apart = min(filter(None, (trainer.eval_interval, opts_apart)), default=config.planned_opts)
    if settings.interval * apart >= config.planned_opts:
        raise InputError(
            f"The members are first ranked at evaluation {settings.interval}, and their "
            f"{config.planned_opts:,} opts have ended by then. "
            f"Set trainer.eval_interval={max(config.planned_opts // (10 * settings.interval), 1)}."
        )


def _tunable_space(
    sweep: Sweep, fixed: list[str], swept: list[Override], arguments: list[str]
) -> list[Tuned]:
    """Return the keys to tune. One that cannot vary is refused, unless a built-in space brought it."""
    built_in = (CONF_DIR / "search" / f"{sweep.cfg.hydra.runtime.choices.get('search')}.yaml").is_file()
    typed = {key_of(text) for text in arguments}
    space = []
    for override in swept:
        if override.key_or_group in _SEED_KEYS:
            raise InputError(
                f"{override.input_line} cannot be tuned, and each member already has a seed of its own. "
                "For several populations, give n_seeds one value."
            )
        try:
            space.append(_checked(sweep, fixed, override))
        except CannotVaryError:
            if not built_in or override.key_or_group in typed:
                raise
            log.info("%s cannot vary within a pack, so it keeps the config's value.", override.key_or_group)
    if not space:
        raise InputError(
            "hydra/sweeper=pbt has nothing to tune. Add an agent's space, such as +search=sac, "
            "or a key of your own: 'optimizer.lr=tag(log,interval(1e-5,1e-2))'"
        )
    return space


def _checked(sweep: Sweep, fixed: list[str], override: Override) -> Tuned:
    """Compose each choice of a swept key, or both ends of its interval, and check that they share a pack."""
    tuned = parse_tuned(override)
    first, *others = (
        sweep.compose([*fixed, f"{override.get_key_element()}={value}"], 0).to_train for value in tuned.values
    )
    if any(job.pack_key != first.pack_key for job in others):
        raise CannotVaryError(tuned.key)
    if tuned.key.startswith("schedules.") or tuned.key in first.config.schedules:
        raise InputError(
            f"{tuned.key} is set by `schedules`, so a population cannot tune it. Drop one of the two, as "
            "with schedules=null: population-based training finds a schedule of its own."
        )
    for job in others:
        # A member's later values are set in its saved config, whose interpolations have been resolved.
        if followers := list(changed_keys(first.raw, with_value(job.raw, tuned.key, tuned.values[0]))):
            raise InputError(
                f"{followers[0]} refers to {tuned.key}, and would not follow it once a member has begun. "
                f"Tune {followers[0]} itself, or give it a value of its own."
            )
    return tuned


def _check_members_alike(jobs: list[ComposedJob], settings: PbtSettings) -> None:
    """Refuse members that an interpolation, such as one of the seed, keeps from sharing a pack."""
    first, *others = (composed.to_train for composed in jobs)
    if other := next((job for job in others if job.pack_key != first.pack_key), None):
        expected = {*_SEED_KEYS, "name", *(tuned.key for tuned in settings.space)}
        keys = [key for key in changed_keys(first.raw, other.raw) if key not in expected]
        raise InputError(
            f"The members of a population train as one pack, but these differ in {', '.join(keys)}. "
            "Give them the same value."
        )
