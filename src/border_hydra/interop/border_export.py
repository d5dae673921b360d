"""Exporting a run as a folder that Border v0.0.8 loads."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from border_hydra.config.agents import (
    ActorCriticConfig,
    AdvantageWeightedConfig,
    AgentConfig,
    BcConfig,
    DqnConfig,
    IqlConfig,
    SacConfig,
)
from border_hydra.config.parts import ActionLimit, NetworkConfig, parts_of
from border_hydra.config.run import RunConfig, TrainerConfig
from border_hydra.envs import wrapper_statistics
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.labels import Labels
from border_hydra.envs.spaces.observations import subscripts
from border_hydra.errors import InputError
from border_hydra.export.output import new_folder
from border_hydra.interop.border_format import AGENT_FILE, BUFFER_FILE, STRUCTS, TRAINER_FILE
from border_hydra.interop.border_inputs import FETCH_ORDER, sorted_keys
from border_hydra.interop.border_notes import MLP2_NOTE, atari_note
from border_hydra.interop.border_tensors import reward_unit, save_border_weights
from border_hydra.interop.border_writer import border_text
from border_hydra.networks.action_limit import ActionBounds
from border_hydra.runs.folder import RunFolder
from border_hydra.runs.policy import load_policy, load_run_weights

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_SIDE = 84


def export_border(run_dir: Path, out: Path, weights: str = "best", trust: bool = False) -> list[str]:
    """Write `weights` as best/ and the last ones as OPT_STEPS/. Returns what will differ in Border."""
    policy, run = load_policy(run_dir, weights, trust, with_env=False), RunFolder(run_dir)
    config, spaces = policy.config, policy.spaces
    _check_expressible(config, spaces)
    if spaces.masks or spaces.held:
        what = "action masks" if spaces.masks else "a policy that keeps to its data's actions"
        raise _refusal(what, "it would take actions of which these weights have learned nothing")
    if wrapper_statistics.load(run.weights_dir(weights)):
        raise _refusal("NormalizeObservation", "its files have no place for that wrapper's statistics")
    agent = _with_temperatures(_with_explicit_values(policy.agent.config, spaces), reward_unit(policy.agent))
    files = {
        AGENT_FILE: border_text(agent, "agent", config.device),
        TRAINER_FILE: border_text(_with_budget_in_opts(config.trainer), "trainer"),
        BUFFER_FILE: border_text(config.buffer, "buffer"),
    }
    opt_steps = run.read_summary().get("opt_steps")
    with new_folder(out) as staging:
        for name, (text, _) in files.items():
            (staging / name).write_text(text, encoding="utf-8")
        save_border_weights(policy.agent, staging / "best")
        if isinstance(opt_steps, int) and (run.path / "last").is_dir():
            load_run_weights(policy.agent, run, "last")
            save_border_weights(policy.agent, staging / str(opt_steps))
    return _notes(config, spaces, [setting for _, left_out in files.values() for setting in left_out])


def _refusal(what: str, reason: str) -> InputError:
    return InputError(f"Border cannot express {what}: {reason}. Export with --format onnx or numpy.")


def _check_expressible(config: RunConfig, spaces: Spaces) -> None:
    if config.agent_target is not None:
        raise _refusal(f"agent._target_={config.agent_target}", "it has its own agents alone")
    if type(config.agent) not in STRUCTS or config.agent.kind == "iqn":
        why = "it has IQN in its tch back end alone" if config.agent.kind == "iqn" else "it has no such agent"
        raise _refusal(f"the weights of agent={config.agent.kind}", why)
    if config.agent.kind in ("sac", "iql") and spaces.discrete:
        kind = config.agent.kind
        raise _refusal(f"agent={kind} on {spaces.action}", f"its {kind.upper()} has continuous actions")
    squashing = {net.activation_out for net in _value_networks(config.agent)} & {"tanh", "sigmoid"}
    if spaces.scaled_rewards and squashing:
        raise _refusal(f"scaled values from activation_out={squashing.pop()}", "it has no scale of rewards")
    if spaces.privileged:
        raise _refusal(f"env.privileged=[{','.join(spaces.privileged)}]", "its networks all see the same")
    if spaces.action.shape is None:
        raise _refusal(f"the action space {spaces.action}", "its actions are one array")
    if isinstance(spaces.action, MultiDiscrete | MultiBinary):
        raise _refusal(f"the action space {spaces.action}", "its discrete actions have one part")
    if isinstance(spaces.action, Discrete) and spaces.action.start != 0:
        raise _refusal(f"the action space {spaces.action}", "its actions start at 0")


def _value_networks(agent: AgentConfig) -> list[NetworkConfig]:
    parts = (getattr(agent, name, None) for name in ("model_config", "critic_config", "value_config"))
    return [network for part in parts for network in parts_of(part, NetworkConfig)]


def _with_temperatures(agent: AgentConfig, unit: float) -> AgentConfig:
    """Convert the agent's temperatures to the task's reward units, in which Border's values are."""
    if isinstance(agent, SacConfig):
        return replace(
            agent, ent_coef_mode=replace(agent.ent_coef_mode, alpha=agent.ent_coef_mode.alpha * unit)
        )
    if isinstance(agent, AdvantageWeightedConfig):
        return replace(agent, inv_lambda=agent.inv_lambda / unit)
    return agent


def _with_explicit_values(agent: AgentConfig, spaces: Spaces) -> AgentConfig:
    """Fill in the sizes, action limits and entropy target that the config leaves to the spaces."""

    def sized(part: Any, name: str, key: str, out_dim: int, extra_inputs: int = 0) -> Any:
        network = _with_sizes(getattr(part, name), f"{key}.{name}", spaces, out_dim, extra_inputs)
        return replace(part, **{name: network})

    n = spaces.action_dim
    if isinstance(agent, BcConfig):
        model = sized(agent.policy_model_config, "policy_model_config", "agent.policy_model_config", n)
        action_type: Any = "discrete" if spaces.discrete else "continuous"
        return replace(agent, policy_model_config=model, action_type=action_type)
    if isinstance(agent, DqnConfig):
        return replace(agent, model_config=sized(agent.model_config, "q_config", "agent.model_config", n))
    assert isinstance(agent, ActorCriticConfig)
    actor = sized(agent.actor_config, "policy_config", "actor", n)
    actor = replace(actor, action_limit=_uniform_limit(actor.action_limit, spaces))
    # Border's densities are in the environment's units.
    log_scale = np.log(spaces.action_units[1]) if spaces.action_units else np.zeros(n)
    if actor.action_limit.kind == "clamp":
        low, high = actor.min_log_std + log_scale.min(), actor.max_log_std + log_scale.max()
        actor = replace(actor, min_log_std=float(low), max_log_std=float(high))
    critic = sized(agent.critic_config, "q_config", "critic", 1, n)
    agent = replace(agent, actor_config=actor, critic_config=critic)
    if isinstance(agent, IqlConfig):
        return replace(agent, value_config=sized(agent.value_config, "value_config", "agent.value_config", 1))
    if isinstance(agent, SacConfig):
        mode = agent.ent_coef_mode
        entropy = mode.target_for(n) + float(log_scale.sum())
        lr = actor.opt_config.lr if mode.lr is None else mode.lr
        return replace(agent, ent_coef_mode=replace(mode, target_entropy=entropy, lr=lr))
    return agent


def _with_sizes(
    net: NetworkConfig, key: str, spaces: Spaces, out_dim: int, extra_inputs: int
) -> NetworkConfig:
    """Fill in a network's input and output sizes, or refuse a network that Border lacks."""
    if net._target_ is not None or net.kind in ("simba", "xqc"):
        return net  # refused as it is written
    if net.kind == "cnn":
        fits = "atari_cnn" if spaces.pixels else "mlp"
        raise _refusal(f"{key}.kind=cnn", f"it has no such network. It takes a run with network={fits}")
    if net.kind == "mlp":
        if not net.units:
            raise _refusal(f"{key}.units=[]", "its Mlp needs a hidden layer")
        return replace(net, in_dim=spaces.obs_shape[0] + extra_inputs, out_dim=out_dim)
    n_stack, height, width = spaces.obs_shape
    if (height, width) != (_SIDE, _SIDE):
        raise _refusal(
            f"{key}.kind=atari_cnn on {height}×{width} pictures", f"its AtariCnn takes {_SIDE}×{_SIDE}"
        )
    return replace(net, n_stack=n_stack, out_dim=out_dim)


def _uniform_limit(config: ActionLimit, spaces: Spaces) -> ActionLimit:
    """Express the action limit as Border's, which is the same in every dimension, or refuse it.

    The limit comes after the last layer, so a difference between dimensions cannot be folded into the
    weights.
    """
    limit = ActionBounds(config, spaces, "actor.action_limit")
    # By way of float32's shortest text, so that a bound of 0.4 is written as 0.4.
    low, high = (
        [float(str(x)) for x in bound.clamp(-_FLOAT32_MAX, _FLOAT32_MAX).numpy()]
        for bound in (limit.low, limit.high)
    )
    what = f"actor.action_limit.kind={config.kind} from {low} to {high}"
    if len(set(low)) > 1 or len(set(high)) > 1:
        raise _refusal(what, "its limits are the same in every dimension")
    if not limit.any_squashed:
        return ActionLimit("clamp", action_min=low[0], action_max=high[0])
    if low[0] != -high[0]:
        raise _refusal(what, "its Tanh is symmetric about 0")
    return ActionLimit("tanh", action_scale=high[0])


def _with_budget_in_opts(trainer: TrainerConfig) -> TrainerConfig:
    """Express the budget as `max_opts`. Border has no other budget, and without one it never stops."""
    if trainer.max_opts is not None or trainer.max_env_steps is None:
        return trainer
    return replace(trainer, max_opts=max(trainer.opts_within(trainer.max_env_steps), 1), max_env_steps=None)


def _notes(config: RunConfig, spaces: Spaces, left_out: list[str]) -> list[str]:
    """List what will differ in Border, and what the user's program must do there."""
    dataset, agent = config.dataset, config.agent
    left_out += [
        f"dataset.{name}={getattr(dataset, name)}"
        for name, neutral in (("reward_scale", 1.0), ("reward_shift", 0.0))
        if getattr(dataset, name) != neutral
    ]
    notes = []
    if left_out:
        notes.append(f"Border lacks these training settings, so they are left out: {', '.join(left_out)}.")
    if spaces.standardized:
        notes.append("Border does not clip an observation that lies far outside those of training.")
    if not isinstance(spaces.observation, Box):
        notes.append(
            "The networks take one flat vector: dictionary keys in sorted order, discrete values one-hot."
        )
    if len(keys := sorted_keys(spaces.observation)) > 1:
        fetch = " Border's Fetch example has the reverse." if keys == sorted(FETCH_ORDER) else ""
        notes.append(f"Your program must join the keys as {', '.join(keys)}.{fetch}")
    if re.match(r"ALE/|\w+NoFrameskip-", config.env.id or "") and (note := atari_note(config.env)):
        notes.append(note)
    if isinstance(agent, ActorCriticConfig):
        kind = agent.actor_config.kind
        notes.append(f"Build the actor as an {kind.capitalize()}; Border's YAML has no field for that.")
        notes += [MLP2_NOTE] if kind == "mlp2" else []
    if isinstance(spaces.action, Labels):
        notes.append(f"The actions 0, 1 and so on stand for {list(spaces.action.labels)}.")
    if spaces.columns and isinstance(spaces.observation, Box):
        notes.append(f"An observation is the columns {', '.join(spaces.columns)}, in this order.")
    for leaf in spaces.leaves:
        if isinstance(leaf.space, Labels):
            notes.append(f"observation{subscripts(leaf.path)} is one-hot over {list(leaf.space.labels)}.")
    if config.env.action_repeat > 1:
        notes.append(f"Your program must take each action {config.env.action_repeat} times.")
    if isinstance(agent, BcConfig) and not spaces.discrete:
        notes.append("Border's BC does not clip its actions to the action space's bounds, as happens here.")
    return notes
