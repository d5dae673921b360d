"""Finds settings that would have no effect on a run.

One that asks for something which the run would not do is refused. One that tunes something which the run
does not have, such as the warm-up of an offline run, is only mentioned.
"""

import logging
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from border_hydra.config.compose.raw import Raw, value_at
from border_hydra.config.parts import ActionLimit, MultiCriticConfig, NetworkConfig, OptimizerConfig, parts_of
from border_hydra.config.run import OFFLINE, RunConfig, UnusedKeys
from border_hydra.config.schema import with_defaults
from border_hydra.config.score import ESTIMATE
from border_hydra.errors import InputError

log = logging.getLogger("border_hydra")

_ONLINE_KEYS = (
    *("trainer.max_env_steps", "trainer.opt_interval", "trainer.warmup_period", "trainer.warmup_actions"),
    *("env.n_envs", "env.vector", "env.info_keys", "buffer.capacity", "agent.explorer"),
    "env.normalize_obs",
)
_MLP_FIELDS = ("units", "activation", "layer_norm", "activation_out", "dropout", "batch_renorm")
_DROQ_KEYS = ("critic.q_config.dropout", "critic.q_config.layer_norm")  # without which DroQ is not DroQ
_DATASET_FIELDS = ("online", "share", "holdout")


# Each of these needs another key as well, which the user has probably forgotten.
_REFUSED_IF_UNUSED = (
    *(f"dataset.{name}" for name in _DATASET_FIELDS),
    *("init.weights", "optimizer.schedule_opts", "optimizer.final_lr_scale", "actor.action_limit"),
    *("network.renorm_warmup", "network.memory_size", "network.random_shift", "logger.tracking_uri"),
    *("network.dropout", "network.batch_renorm", "critic.value_limit", "agent"),
)


class Caution(NamedTuple):
    """A remark about one key. If it is `refused`, the run must not start."""

    key: str
    text: str
    refused: bool = False


def check(raw: Raw, config: RunConfig, given: Collection[str]) -> None:
    """Raise `InputError` for the first refused caution, or else log them all."""
    found = cautions(raw, config, given)
    if refusal := next((each.text for each in found if each.refused), None):
        raise InputError(refusal)
    for each in found:
        log.info("%s", each.text)


def cautions(raw: Raw, config: RunConfig, given: Collection[str]) -> list[Caution]:
    """List the settings that would have no effect, and those with which nothing would be learned.

    `given` are the keys that the user set. A preset's keys are mostly left alone, since a preset sets keys
    for every way in which it can be used.
    """
    found = []
    trainer = config.trainer
    if config.planned_opts == 0:
        text = (
            f"trainer.max_env_steps={trainer.max_env_steps} ends before the first opt, with "
            f"trainer.warmup_period={trainer.warmup_period} and trainer.opt_interval={trainer.opt_interval}, "
            "so nothing is learned. Raise the budget, or lower those."
        )
        found.append(Caution("trainer.max_env_steps", text, refused=True))
    if not config.online and config.agent.kind in ("dqn", "iqn") and config.agent_target is None:
        text = (
            f"Offline, agent={config.agent.kind} overrates the actions that the data seldom takes, and often "
            "fails. Try agent=cql or agent=bc."
        )
        found.append(Caution("agent", text))
    defaults = with_defaults(_kinds_only(raw))
    keys = sorted({*given, *(f"dataset.{name}" for name in _DATASET_FIELDS), *_DROQ_KEYS})
    reasons: dict[str, str] = {}
    for unused, reason in (*_unused_keys(config), *config.agent.unused_keys(config)):
        for key in (key for key in keys if _is_among(key, unused)):
            reasons.setdefault(key, reason)
    for key, reason in reasons.items():
        value = value_at(raw, key)
        if value is not None and value != value_at(defaults, key):
            shown = str(value).lower() if isinstance(value, bool) else value
            refused = key in given and _is_among(key, _REFUSED_IF_UNUSED) and reason != OFFLINE
            found.append(Caution(key, f"{key}={shown} has no effect: {reason}.", refused))
    return found


def _is_among(key: str, names: Iterable[str]) -> bool:
    return any(f"{key}.".startswith(f"{name}.") for name in names)


def _unused_keys(config: RunConfig) -> Iterator[UnusedKeys]:
    """Yield the keys outside the agent that this run ignores, each group with the reason."""
    if config.dataset.source is None:
        unused = [f"dataset.{name}" for name in (*_DATASET_FIELDS, "normalize_obs", "columns", "actions")]
        yield unused, "it is for a dataset, and dataset.source is not set"
    if not config.online:
        yield _ONLINE_KEYS, OFFLINE
        yield ["dataset.share"], "an offline run's batches are all the dataset's. Set dataset.online=true"
    measured_by = config.dataset.reward_shift or config.init.run or getattr(config.agent, "clip_reward", None)
    if config.env.normalize_reward and config.dataset.reward_scale > 0 and not measured_by:
        yield ["dataset.reward_scale"], "rewards are scaled in any case, unless env.normalize_reward=false"
    if config.init.run is None:
        yield ["init.weights"], "init.run is not set"
    if config.evaluation.episodes == 0:
        unused = [f"evaluation.{name}" for name in ("seed", "epsilon", "video")]
        yield unused, "evaluation.episodes=0 turns evaluation off"
    if config.evaluation.score != ESTIMATE:
        yield ["evaluation.gamma", "evaluation.updates"], f"it is for evaluation.score={ESTIMATE}"
    if config.logger.kind not in ("mlflow", "none"):
        yield ["logger.tracking_uri"], "it is for logger=mlflow"

    optimizers, networks = parts_of(config.agent, OptimizerConfig), parts_of(config.agent, NetworkConfig)
    adapts = getattr(config.agent, "desired_kl", None)  # then the agent gives the reason
    if not adapts and all(optimizer.schedule == "constant" for optimizer in optimizers):
        fix = "optimizer.schedule is constant. Set it to linear or cosine"
        yield ["optimizer.schedule_opts", "optimizer.final_lr_scale"], fix
    if not any(network.kind != "atari_cnn" and network._target_ is None for network in networks):
        sections = ("network", "critic.q_config", "actor.policy_config")
        yield (
            [f"{section}.{name}" for section in sections for name in _MLP_FIELDS],
            "no part of this agent is the built-in MLP",
        )
    if not any(network.batch_renorm for network in networks):
        yield ["network.renorm_warmup"], "it is for network.batch_renorm=true"
    if all(network.kind in ("simba", "xqc") for network in networks):
        yield ["network.layer_norm"], "network=simba and network=xqc always normalise"
    for critic in parts_of(config.agent, MultiCriticConfig):
        if critic.n_atoms:
            yield ["agent.critic_loss"], "a critic with critic.n_atoms is fitted by its cross-entropy"
        else:
            yield ["critic.value_limit"], "critic.n_atoms is not set"
    if not any(network.kind == "atari_cnn" for network in networks):
        yield ["network.skip_linear"], "it is for network=atari_cnn"
    if not any(network.kind in ("cnn", "auto") and network._target_ is None for network in networks):
        names = ("image_features", "random_shift", "convolutions")
        yield [f"network.{name}" for name in names], "it is for network=cnn"
    if not any(each.kind in ("cnn", "auto", "atari_cnn") and each._target_ is None for each in networks):
        yield ["network.conv_norm"], "it is for network=cnn or atari_cnn"
    if all(network.memory == "none" for network in networks):
        yield ["network.memory_size", "agent.sequence_length", "agent.burn_in"], "network.memory is not set"
    for limit in parts_of(config.agent, ActionLimit):
        if limit.kind == "clamp":
            yield ["actor.action_limit.action_scale"], "it is for actor.action_limit=tanh"
        elif limit.action_scale is not None:
            bounds = ["actor.action_limit.action_min", "actor.action_limit.action_max"]
            yield bounds, "actor.action_limit.action_scale takes its place"


def _kinds_only(raw: Raw) -> Raw:
    """Return the config's sections with nothing but their `kind`, which decides their fields."""
    sections = {name: section for name, section in raw.items() if isinstance(section, dict)}
    return {name: {k: v for k, v in section.items() if k == "kind"} for name, section in sections.items()}
