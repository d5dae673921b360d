"""Matches an agent to a task's actions, images and masks, or explains why it does not suit the task."""

import logging
import math
from dataclasses import replace

from gymnasium.spaces import Dict

from border_hydra.agents.core.acting import takes_masks
from border_hydra.agents.core.base import Agent
from border_hydra.config.agents import REGISTRY
from border_hydra.config.parts import NetworkConfig, parts_of, with_parts
from border_hydra.config.run import AgentConfig, BatchedConfig, RunConfig
from border_hydra.config.trust import locate
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.actions import Choices
from border_hydra.envs.spaces.images import find_images
from border_hydra.envs.spaces.observations import MASK_KEY
from border_hydra.errors import InputError

log = logging.getLogger("border_hydra")

MAX_COMBINATIONS = 1_024
_NO_MASK = "its act and explore have no argument `mask`. Add it, or set action_masks=false."


def agent_class(config: RunConfig, spaces: Spaces) -> type[Agent]:
    """Return the class that `agent._target_` names, or the built-in one for these actions."""
    name = config.agent_target
    if name is None:
        entry = REGISTRY[config.agent.kind]
        name = entry.discrete if entry.discrete and spaces.discrete else entry.agent
    cls = locate(name, "agent._target_")
    if not (isinstance(cls, type) and issubclass(cls, Agent)):
        raise InputError(
            f"agent._target_={config.agent_target} is not an agent. "
            "Name a subclass of border_hydra.agents.Agent."
        )
    return cls


def spaces_for_agent(config: RunConfig, spaces: Spaces) -> Spaces:
    """Return the spaces with the choices made that depend on the agent.

    These are whether a multi-discrete action becomes one choice, which parts of the observation are images
    and which are privileged, and where action masks come from.
    """
    if isinstance(config.env, BatchedConfig):
        spaces = _with_simulators_state(config, spaces)
    privileged = dict.fromkeys((*spaces.privileged, *_privileged_keys(config, spaces)))
    spaces = spaces.replace(combined=_needs_combined_actions(config, spaces), privileged=tuple(privileged))
    _check_privileged(config, spaces)
    kinds = {network.kind for network in _built_in_networks(config.agent)}
    # An agent or a network of the user's own may count on the flat vector that an Mlp takes.
    networks = parts_of(config.agent, NetworkConfig)
    all_auto = not config.agent_target and all(each.kind == "auto" and not each._target_ for each in networks)
    if not spaces.pixels and ("cnn" in kinds or all_auto):
        spaces = spaces.replace(image_leaves=find_images(spaces.leaves, insist="cnn" in kinds))
    masks = spaces.masks or ("observation" if config.action_masks and spaces.mask_columns else None)
    if masks == "observation" and not spaces.for_actor.mask_columns:
        raise InputError(
            f"env.privileged hides {MASK_KEY}, which the policy needs to take valid actions. Take it out, or "
            "set action_masks=false."
        )
    if masks and not takes_masks(agent_class(config, spaces)):
        raise InputError(
            f"The task has action masks, but {_name(config)} would take invalid actions: {_NO_MASK}"
        )
    if masks and config.env.action_repeat > 1:
        raise InputError(
            f"env.action_repeat={config.env.action_repeat} would repeat actions that a mask has since ruled "
            "out. Set it to 1, or action_masks=false."
        )
    return spaces.replace(masks=masks)


def check_dataset_actions(config: RunConfig, spaces: Spaces) -> None:
    """If the offline data lacks some discrete actions, refuse an agent that cannot mask them out."""
    if not spaces.held:
        return
    lacks = f"The data holds {len(spaces.held)} of the {spaces.action_dim} options of {spaces.action}"
    if not takes_masks(agent_class(config, spaces)):
        raise InputError(f"{lacks}, but {_name(config)} would take the others: {_NO_MASK}")
    log.info(f"{lacks}, and the policy takes only those.")


def config_for_spaces(config: RunConfig, spaces: Spaces) -> AgentConfig:
    """Check that the agent supports the spaces, and return its config with `network.kind=auto` resolved."""
    takes, kind = config.agent.actions, spaces.actions.kind
    if kind not in takes:
        raise InputError(
            f"{_name(config)} needs {' or '.join(takes)} actions, but {config.env.id or 'the dataset'} has "
            f"{spaces.action}. Try agent={_suggested_agent(config, kind)}."
        )
    _check_privileged(config, spaces)
    if not spaces.images and any(network.kind == "cnn" for network in _built_in_networks(config.agent)):
        raise InputError(f"network=cnn finds no image or grid in {spaces.observation}. Try network=mlp.")

    def resolve_kind(network: NetworkConfig) -> NetworkConfig:
        convolves = spaces.images and network._target_ is None
        return replace(network, kind="cnn" if convolves else "mlp") if network.kind == "auto" else network

    return with_parts(config.agent, NetworkConfig, resolve_kind)


def report_unused_keys(config: RunConfig, spaces: Spaces) -> None:
    """Log the config keys that were set but have no effect with these spaces."""
    for key in config.agent.unused_with_actions(spaces.actions.kind):
        log.info(f"{key} has no effect: the actions are {spaces.action}.")
    automatic = [network for network in _built_in_networks(config.agent) if network.kind == "auto"]
    for name in ("image_features", "random_shift", "convolutions"):
        default = getattr(NetworkConfig, name)
        if not spaces.images and any(getattr(network, name) != default for network in automatic):
            log.info(f"network.{name} has no effect: no part of the observation is taken for an image.")


def _with_simulators_state(config: RunConfig, spaces: Spaces) -> Spaces:
    """Settle what a simulator offers to critics: a team's `state()`, or Isaac Lab's `critic` group."""
    whole, has_critic = spaces.observation, _has_privileged_critic(config, spaces)
    if not isinstance(whole, Dict):
        return spaces
    if spaces.policy_key and not (has_critic and config.dataset.source is None):
        return spaces.replace(observation=whole[spaces.policy_key], privileged=(), policy_key=None)
    if has_critic and not config.env.privileged and {"policy", "critic"} <= whole.keys():
        log.info("Only the critic sees observation['critic']: env.privileged=[critic].")
        return spaces.replace(privileged=("critic",))
    return spaces


def _has_privileged_critic(config: RunConfig, spaces: Spaces) -> bool:
    return config.agent.has_privileged_critic(spaces.actions.kind in ("discrete", "multi_discrete"))


def _privileged_keys(config: RunConfig, spaces: Spaces) -> list[str]:
    """Return the keys of `env.privileged`, which are those of the observation that the policy is given."""
    return [f"{spaces.policy_key}.{key}" if spaces.policy_key else key for key in config.env.privileged]


def _check_privileged(config: RunConfig, spaces: Spaces) -> None:
    """Refuse privileged keys that this agent has no critic for, or that its actor's weights already take."""
    if shown := [key for key in _privileged_keys(config, spaces) if key not in spaces.privileged]:
        raise InputError(
            f"env.privileged names {shown[0]}, but the actor of init.run={config.init.run} sees it. "
            "Leave out one of the two."
        )
    if not spaces.privileged or _has_privileged_critic(config, spaces) or config.agent.clones:
        return
    fix = f"Try agent={'ppo or agent=sac' if config.online else 'bc'}"
    if config.agent_target:
        fix = "If it has one, set privileged_critic = True in its config class"
    raise InputError(
        f"env.privileged=[{','.join(spaces.privileged)}] is for a critic, but {_name(config)} has none apart "
        f"from the network that it acts by. {fix}, or set env.privileged=[] to show the policy everything."
    )


def _built_in_networks(config: AgentConfig) -> list[NetworkConfig]:
    return [network for network in parts_of(config, NetworkConfig) if network._target_ is None]


def _needs_combined_actions(config: RunConfig, spaces: Spaces) -> bool:
    """Return whether a multi-discrete action must become one choice among all its combinations."""
    actions, takes = spaces.actions, config.agent.actions
    if not isinstance(actions, Choices) or actions.kind in takes or "discrete" not in takes:
        return False
    if (count := math.prod(actions.sizes)) > MAX_COMBINATIONS:
        raise InputError(
            f"{_name(config)} would need a value for each of the {count:,} combinations of {spaces.action}, "
            f"and takes {MAX_COMBINATIONS:,} at most. Try agent={_suggested_agent(config, actions.kind)}."
        )
    return True


def _name(config: RunConfig) -> str:
    """Name the agent as the override that chose it, for an error message."""
    return f"agent._target_={config.agent_target}" if config.agent_target else f"agent={config.agent.kind}"


def _suggested_agent(config: RunConfig, kind: str) -> str:
    """Name a built-in agent for this kind of actions, for the advice in an error message."""
    if kind in ("multi_discrete", "mixed"):
        return "ppo" if config.dataset.source is None else "bc"
    if kind == "discrete":
        if config.dataset.source is None:
            return "dqn"
        return "cql" if config.online else "cql or agent=bc"
    return "sac" if config.online else "iql"
