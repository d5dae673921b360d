"""Fills in the lengths that are null: a rollout, the warm-up, and the schedules of rates, ε and β."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from border_hydra.config.agents import Explorer
from border_hydra.config.parse import as_section, parse
from border_hydra.config.parts import OptimizerConfig, with_parts
from border_hydra.config.run import EnvConfig, PerConfig, RunConfig, TrainerConfig

SHORTEST_ROLLOUT, STEPS_PER_COPY = 2048, 32
EXPLORING_SHARE = 0.2  # of the env steps
LONGEST_WARMUP, LONGEST_EXPLORING = 10_000, 1_000_000  # a vast budget often means "until I stop it"


def parse_trainer(raw: Mapping[str, Any]) -> TrainerConfig:
    """Parse a config's `trainer` section, and fill in an `opt_interval` or a `warmup_period` of null."""
    section = as_section(TrainerConfig, raw.get("trainer"), "trainer")
    if section.get("opt_interval", 1) is None:
        section["opt_interval"] = _rollout_steps(parse(EnvConfig, raw.get("env"), "env").n_rows)
    if section.get("warmup_period", 0) is not None:
        return parse(TrainerConfig, section, "trainer")
    trainer = parse(TrainerConfig, section | {"warmup_period": 0}, "trainer")
    warmup = round(5 * math.sqrt(_env_steps(trainer)))  # 354 of 5,000, and the customary 5,000 of a million
    return replace(trainer, warmup_period=min(warmup, LONGEST_WARMUP))


def fit_schedules(config: RunConfig) -> RunConfig:
    """Give each schedule whose length is null a length that suits the budget."""
    opts = config.planned_opts
    exploring = min(math.ceil(EXPLORING_SHARE * _env_steps(config.trainer)), LONGEST_EXPLORING) or 1

    def optimizer(part: OptimizerConfig) -> OptimizerConfig:
        if part.schedule == "constant" or part.schedule_opts:
            return part
        return replace(part, schedule_opts=max(opts - part.warmup_opts, 1))

    config = with_parts(config, OptimizerConfig, optimizer)
    config = with_parts(config, Explorer, lambda part: replace(part, final_step=part.final_step or exploring))
    return with_parts(
        config, PerConfig, lambda part: replace(part, n_opts_final=part.n_opts_final or max(opts, 1))
    )


def _rollout_steps(n_rows: int) -> int:
    """Return the shortest rollout that has a multiple of 32 steps of each copy, and of 64 in all."""
    unit = math.lcm(STEPS_PER_COPY * n_rows, 64)
    return math.ceil(SHORTEST_ROLLOUT / unit) * unit


def _env_steps(trainer: TrainerConfig) -> int:
    """Return the budget in env steps, or 0 if there is none."""
    by_opts = trainer.max_opts and trainer.max_opts * trainer.opt_interval
    return min(filter(None, (by_opts, trainer.max_env_steps)), default=0)
