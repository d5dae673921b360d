"""Checks and opens the environments that differ from `env`: the one for training, and those evaluated too."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import numpy as np

from border_hydra.config.run import BatchedConfig, EnvConfig, RunConfig
from border_hydra.config.variants import variant_envs
from border_hydra.envs.batched.evaluate import BatchedEvaluator, make_evaluator
from border_hydra.envs.evaluate import Evaluator
from border_hydra.envs.probe import env_spaces
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError


@contextmanager
def open_variants(config: RunConfig, spaces: Spaces) -> Iterator[dict[str, Evaluator | BatchedEvaluator]]:
    """Yield an evaluator for each of `evaluation.variants`, by name."""
    with ExitStack() as stack:
        evaluators = {}
        for name, env in variant_envs(config).items():
            try:
                _check_fits(env, config.env if config.env.id else None, spaces)
                evaluators[name] = stack.enter_context(
                    closing(make_evaluator(env, config.evaluation, spaces))
                )
                evaluators[name].open()
            except InputError as error:
                raise InputError(f"evaluation.variants.{name}: {error}") from error
        yield evaluators


def check_train_wrappers(config: RunConfig, spaces: Spaces) -> None:
    env = config.env
    if not env.train_wrappers:
        return
    if not config.online:
        raise InputError("env.train_wrappers has no effect, as this run is offline. Remove it.")
    if env.exclusive and isinstance(env, BatchedConfig):
        raise InputError(
            f"env.train_wrappers needs a second instance of {env.id}, for evaluation. Remove it."
        )
    _check_fits(env.for_training(), env, spaces, "env.train_wrappers: ")


def _check_fits(changed: EnvConfig, env: EnvConfig | None, spaces: Spaces, at: str = "") -> None:
    """Refuse an environment in which the agent's inputs or outputs would mean something else."""
    ours, theirs = env_spaces(env) if env else spaces, env_spaces(changed)
    layouts = [[(leaf.path, leaf.shape) for leaf in each.leaves] for each in (ours, theirs)]
    if tuple(ours.obs_shape) != tuple(theirs.obs_shape) or layouts[0] != layouts[1]:
        raise InputError(
            f"{at}the observations become {theirs.observation}, but must stay {ours.observation}."
        )
    # A variant may well have other bounds, such as a weaker motor, but not other choices.
    is_box = ours.actions.kind == theirs.actions.kind == "continuous"
    if np.shape(ours.action_low) != np.shape(theirs.action_low) if is_box else ours.action != theirs.action:
        raise InputError(f"{at}the actions become {theirs.action}, but must stay {ours.action}.")
